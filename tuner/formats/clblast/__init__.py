"""The files of `tuner clblast`: JSON as CLBlast's own tuners write it, and a C header."""
