"""Changes to the files that a test has written or copied."""

from safehold_offline.report.output.proofs import proof_folder


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def write_output(path, evidence, others=None):
    with proof_folder(path, certifying=True) as folder:
        folder.write(evidence, others or {})


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }
