/* Writes the test's trace with Python's pickle module, from an expression in the terms of snapshots.py. */
#ifndef WEIR_TESTS_TRACE_PICKLED_H
#define WEIR_TESTS_TRACE_PICKLED_H

void write_pickle_of_protocol(int protocol, const char *expression);
void write_pickle(const char *expression);

#endif
