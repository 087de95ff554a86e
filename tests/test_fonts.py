import shutil

from matplotlib import font_manager

from anchorbox.report.fonts import font_for

RARE = "\N{MATHEMATICAL FRAKTUR CAPITAL A}"  # STIX has it, and DejaVu Sans does not.


def test_a_name_takes_a_font_that_was_installed_just_now_or_else_escapes(tmp_path, monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: list(map(str, tmp_path.iterdir())))
    (tmp_path / "broken.ttf").write_bytes(b"not a font")
    assert font_for.__wrapped__(f"a{RARE}")[1] == r"a\U0001d504"
    installed = shutil.copy(font_manager.findfont("STIXGeneral"), tmp_path / "new.ttf")
    assert font_for.__wrapped__(f"a{RARE}") == (installed, f"a{RARE}")
