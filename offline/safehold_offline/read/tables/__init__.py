"""Users' tables: telemetry, labels and recorded pairs. No proof rests on these."""
