from tuner import load_source


def test_includes_are_inlined_from_beside_their_file_and_cycles_end(tmp_path):
    (tmp_path / "sub dir").mkdir()
    (tmp_path / "main.cl").write_text('#include "sub dir/a.h" /* opens\n closes */\n// #include "commented.h"\nlast')
    (tmp_path / "sub dir" / "a.h").write_text('#include "b.h"\nfrom_a')
    (tmp_path / "sub dir" / "b.h").write_text('#include "a.h"\nfrom_b')
    text = load_source(tmp_path / "main.cl")
    assert (text.count("from_a"), text.count("from_b"), text.count("#error")) == (1, 1, 0)
    assert text.endswith('#line 1 "main.cl"\n/* opens\n closes */\n// #include "commented.h"\nlast')


def test_a_missing_include_is_left_for_the_compiler_to_judge():
    assert '#if 0\n#error "cannot find the include host.h' in load_source('#if 0\n#include "host.h"\n#endif')


def test_a_comment_in_a_legacy_encoding_does_no_harm(tmp_path):
    (tmp_path / "k.cl").write_bytes("// © Müller\r\ncode".encode("cp1252"))
    assert load_source(tmp_path / "k.cl").endswith("\ncode")


def test_guarded_headers_that_all_include_each_other_stay_small(tmp_path):
    includes = "".join(f'#include "{number}.h"\n' for number in range(12))
    for number in range(12):
        guard = f"#ifndef H{number}\n#define H{number}\n" if number % 2 else "#pragma once\n"
        text = f"// {'x' * 3000}\n{guard}{includes}int body_{number}_;\n" + "#endif // guard\n" * (number % 2)
        (tmp_path / f"{number}.h").write_text(text)
    text = load_source(f'#if A\n#include "3.h"\n#endif\n{includes}', [tmp_path])
    # What was included in a branch that may be skipped is included again after it.
    assert [text.count(f"body_{number}_") for number in range(12)] == [2] * 12
