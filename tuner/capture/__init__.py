"""`tuner capture`: from a program's recorded launches to scripts that tune them.

    the program, under runtime/layer/
      -> recording.py        its kernels, their times and their recorded launches
      -> sources.py          a launch's source files; build_options.py has its options and macros
         parameter_types.py  the compiler's word on each parameter's type
         memory.py           its buffers and images, before and after
         arguments.py        those and its values, as `tune_kernel` takes them
         space.py            its macros and local sizes, as a space
      -> call.py             all that as one call
      -> replay.py           that call, tried on the device; pointer_uses.py says which inputs need no trial
      -> script.py           that call as text; case_folder.py writes it with its files

`command.py` joins them.
"""
