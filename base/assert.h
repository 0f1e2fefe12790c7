/* Assertions: what a function takes for granted, checked where it begins. A build with WEIR_ASSERTS, as the
 * tests' is, prints a false one and aborts. In any other the condition is compiled, but never evaluated. */
#ifndef WEIR_BASE_ASSERT_H
#define WEIR_BASE_ASSERT_H

#ifndef WEIR_ASSERTS
#define WEIR_ASSERTS 0
#endif

#if WEIR_ASSERTS
__attribute__((cold, noreturn)) void weir_assertion_failed(const char *file, int line, const char *condition);
#define ASSERT(condition) ((condition) ? (void)0 : weir_assertion_failed(__FILE__, __LINE__, #condition))
#else
#define ASSERT(condition) ((void)sizeof(!(condition)))
#endif

#endif
