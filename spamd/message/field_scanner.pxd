cimport cython

cdef Py_ssize_t _MAX_BIT

@cython.final
cdef class FieldScanner:
    cdef frozenset _names
    cdef list _lengths_by_initial

    @cython.locals(fields=list, length=Py_ssize_t, start=Py_ssize_t, end=Py_ssize_t,
                   offset=Py_ssize_t, name_end=Py_ssize_t, name_lengths=size_t, is_selected=bint)
    cpdef list find_fields(self, str header)
