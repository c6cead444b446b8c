"""The compiled loops: from JSON lines to texts, and from texts to ids.

They are written for numba, which compiles them once for each kind of CPU into object code in the user's cache folder.
A run only loads that code, so it never imports numba. `frame.py` and `loading.py` are the side that a run imports.
"""
