cimport cython
from libc.stdint cimport uint32_t

cdef uint32_t _MASK, _HASH_BASE, _BIGRAM_MULTIPLIER, _BUCKET_SHIFT, _KIND_BITS, _LETTER
cdef uint32_t _DIGIT_ZERO_CODE, _DIGIT_CODE_LIMIT, _SLOT_MULTIPLIER
cdef object _ZERO
cdef uint32_t[::1] _codes

@cython.locals(code=uint32_t)
cdef uint32_t _get_code(uint32_t code_point)

@cython.final
cdef class _BucketSet:
    cdef object storage
    cdef uint32_t[::1] words
    cdef uint32_t slot_shift, zone_tag
    cdef size_t slot_count, end, text_index
    cdef list origins

    @cython.locals(bucket=uint32_t, key=uint32_t, slot=size_t)
    cdef inline void add_hash(self, uint32_t value, Py_ssize_t start, Py_ssize_t end)

    @cython.locals(length=Py_ssize_t, offset=Py_ssize_t, start=Py_ssize_t,
                   previous_start=Py_ssize_t, code=uint32_t, power=uint32_t, token_hash=uint32_t,
                   previous_hash=uint32_t, bigram_hash=uint32_t)
    cdef void add_tokens(self, str text, uint32_t salt)

    @cython.locals(length=Py_ssize_t, offset=Py_ssize_t, code=uint32_t, first=uint32_t,
                   second=uint32_t, third=uint32_t, fourth=uint32_t, ngram_hash=uint32_t)
    cdef void add_ngrams(self, str text, uint32_t salt)

@cython.locals(max_count=Py_ssize_t, sources=list, text=str, text_index=Py_ssize_t,
               is_ngram_source=bint, buckets=_BucketSet)
cpdef tuple hash_texts(list texts, list zones, list origins)
