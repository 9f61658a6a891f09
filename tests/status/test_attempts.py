from FLAF.status.attempts import read_text


def test_a_log_is_read_from_a_server_whatever_bytes_it_holds(start_webdav, tmp_path):
    (tmp_path / "log").write_bytes(b"before \xff after")
    url = start_webdav().put(tmp_path / "log", "v1/logs/Step/era/stdall_0To1_7.0.txt")
    assert read_text(url) == "before \ufffd after"
