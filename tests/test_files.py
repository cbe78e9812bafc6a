from workbench.files import replacing


def test_a_private_file_stays_private(tmp_path):
    (path := tmp_path / "model.engine").touch(mode=0o600)
    with replacing(path) as partial:
        partial.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
