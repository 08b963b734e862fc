from tuner.support.line_marks import ignores_marks, with_marked_places

PROGRAM = '#define A 1\n#line 1 "mine.cl"\none\n#line 1 "sub/part.h"\ninner\n#line 3 "mine.cl"\nthree\nfour'


def test_a_log_that_counts_the_whole_text_gets_the_users_places():
    log = "<kernel>:8:3: error: x\n  <kernel>:8:\n<kernel>:5:1: note: y\n<kernel>:1:9: note: z\n<kernel>:99:1: w"
    placed = "mine.cl:4:3: error: x\n  <kernel>:8:\nsub/part.h:1:1: note: y\n<kernel>:1:9: note: z\n<kernel>:99:1: w"
    assert ignores_marks(log) and with_marked_places(log, PROGRAM) == placed


def test_another_compilers_log_stays_as_it_is():
    log = "mine.cl:4:3: error: x"
    assert not ignores_marks(log) and with_marked_places(log, PROGRAM) == log
