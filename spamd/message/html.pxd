cimport cython

cdef dict _DISPLAYS, _URL_ATTRIBUTES
cdef frozenset _BACKGROUND_TAGS, _SVG_TAGS, _LINK_TAGS, _FONT_TAGS, _HINTED_TAGS

@cython.final
cdef class _Renderer:
    cdef object _tree, _budget, _matcher
    cdef bint _is_quirks_mode
    cdef str _link_color
    cdef list _urls
    cdef dict _blocks

    @cython.locals(visible=list, hidden=list, ancestors=list, stack=list, styles=dict, urls=list,
                   remaining_count=Py_ssize_t, tag=str, text=str, display=str, hints=str,
                   attributes=dict, blocks=tuple, key=tuple)
    cpdef render(self)

    @cython.locals(hints=str)
    cdef str _convert_attributes(self, str tag, dict attributes)

    cdef _compute_style(self, parent, str display, tuple blocks, str hints, str css)
    cdef tuple _parse_block(self, str text)
