cimport cython
from libc.stdint cimport int64_t, uint8_t, uint32_t

ctypedef double[::1] Record
ctypedef const float[::1] Cells

cdef double _SQUARED_NORM_OFFSET, _DAMPING_NORM_OFFSET, _DAMPING_IMPORTANCE, _MIN_DAMPING_FACTOR
cdef Py_ssize_t _SQUARED_NORM, _IMPORTANCE, _FIRST_CLASS_COLUMN
cdef Py_ssize_t _ZONE_COUNT, _OPENING_ZONE, _REST_ZONE
cdef const double[::1] _ZONE_WEIGHTS, _ZONE_LIMITS

@cython.locals(index=size_t, bucket=uint32_t, position=size_t, end=size_t)
cpdef void map_buckets_to_rows(const uint32_t[::1] offsets, const uint8_t[::1] low_bytes,
                               uint32_t[::1] ids)

@cython.final
cdef class Evaluator:
    cdef const float[::1] _cells
    cdef const double[::1] _log_totals
    cdef double _damping
    cdef Py_ssize_t _column_count
    cdef readonly Py_ssize_t record_size
    cdef object _empty_record

    @cython.locals(index=Py_ssize_t, offset=Py_ssize_t, zone=Py_ssize_t, bound=Py_ssize_t,
                   sums=Py_ssize_t)
    cpdef void evaluate_samples(self, const uint32_t[::1] row_ids, const int64_t[::1] bounds,
                                const int64_t[::1] sample_indices, double[::1] records)

    @cython.locals(record=Record, zone=Py_ssize_t, sums=Py_ssize_t, index=Py_ssize_t)
    cpdef tuple score_document(self, const uint32_t[::1] row_ids, list bounds, double scale,
                               list log_priors)

    cdef inline Py_ssize_t _locate_sums(self, Py_ssize_t offset, Py_ssize_t zone) noexcept

    @cython.locals(cells=Cells, column_count=size_t, pair=size_t, column=size_t,
                   index=size_t, cell=size_t, first_total=double, second_total=double)
    cdef void _sum_rows(self, const uint32_t[::1] row_ids, size_t start, size_t end,
                        double[::1] output, size_t sums)

    @cython.locals(document_norm=double, squared_norm=double, weight=double, limit=double,
                   factor=double, log_likelihood=double, zone=Py_ssize_t, index=Py_ssize_t,
                   sums=Py_ssize_t)
    cdef void _complete_record(self, double[::1] records, Py_ssize_t offset)

@cython.locals(index=size_t)
cpdef void add_occurrences(float[::1] occurrences, const uint32_t[::1] row_ids)

@cython.locals(highest=double, score=double, total=double, weight=double, weights=list)
cpdef list compute_probabilities(list scores)
