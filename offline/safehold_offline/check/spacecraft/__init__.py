"""The graphs that fly a described spacecraft, and the inequalities that prove them safe."""
