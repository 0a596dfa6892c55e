cimport cython
from libc.stdint cimport uint8_t, uint32_t, uint64_t

ctypedef uint32_t[::1] Minima
ctypedef uint64_t[::1] Keys

cdef size_t _BIN_COUNT, _WORD_COUNT, _BAND_COUNT, _BAND_SIZE
cdef uint32_t _NO_MINIMUM
cdef uint64_t _ONES, _LOW_BITS
cdef object _NO_MINIMA
cdef bytes _BAND_BINS

@cython.locals(minima=Minima, bucket=uint32_t, index=size_t, signature=bytearray)
cpdef bytearray compute_minhash(const uint32_t[::1] buckets)

cdef uint64_t _mark_nonzero_bytes(uint64_t word) noexcept
cdef int _sum_bytes(uint64_t word) noexcept

@cython.locals(counts=uint64_t, differences=uint64_t, index=size_t)
cdef int _count_matches(const uint64_t[::1] words, size_t row, const uint64_t[::1] query) except -1

@cython.locals(counts=uint64_t, index=size_t)
cdef int _count_union(const uint64_t[::1] words, size_t row, const uint64_t[::1] query) except -1

@cython.locals(size=int, match_count=int, row=size_t, weighted_sum=double, similarity=double,
               near_rows=list)
cpdef tuple compare_rows(const uint64_t[::1] words, const double[::1] weights, rows,
                         const uint64_t[::1] query, double min_similarity)

@cython.locals(dense=bytearray, row=size_t, index=size_t, band=size_t, value=uint8_t, key=uint64_t)
cpdef void write_band_keys(const uint8_t[::1] signatures, uint64_t[::1] keys)

@cython.locals(keys=Keys, rows=set, band=size_t, key=uint64_t, low=Py_ssize_t, high=Py_ssize_t,
               middle=Py_ssize_t)
cpdef list find_rows(const uint64_t[::1] band_index, const uint8_t[::1] query)
