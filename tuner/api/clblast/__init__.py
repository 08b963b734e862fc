"""`tuner clblast`: tuning the GEMM routine of the user's own CLBlast.

tuning.py     the order of the work; start here
request.py    the flags, checked
finalists.py  which configs go on from the search
routines.py   the library's routine in workers: built, checked, and timed side by side
settling.py   from the search's best configs to one set of parameters that has passed there
choice.py     choosing two configs and the size at which to switch; pure logic
output.py     what goes into the files

The kernels' spaces and plans are in `user/clblast/`, the calls of the library in `runtime/worker/clblast/`, and the
files that are written in `formats/clblast/`.
"""
