/* What the sanitizers cannot find out by themselves. In other builds all of this is nothing. */
#ifndef WEIR_BASE_SANITIZERS_H
#define WEIR_BASE_SANITIZERS_H

#ifdef __has_feature
#define HAS_FEATURE(name) __has_feature(name)
#else
#define HAS_FEATURE(name) 0
#endif

#if HAS_FEATURE(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define TELL_ASAN(call) __asan_##call
#else
#define TELL_ASAN(call) ((void)0)
#endif

#if HAS_FEATURE(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define TELL_TSAN(call) __tsan_##call

/* The runtime has these, and no header declares them. */
void AnnotateIgnoreSyncBegin(const char *file, int line), AnnotateIgnoreSyncEnd(const char *file, int line);
void AnnotateIgnoreWritesBegin(const char *file, int line),
    AnnotateIgnoreWritesEnd(const char *file, int line);

/* Between these a thread's reads and writes are not checked, and its locks order nothing. */
#define HIDE_FROM_TSAN()                                                                                     \
    (AnnotateIgnoreSyncBegin(__FILE__, __LINE__), AnnotateIgnoreWritesBegin(__FILE__, __LINE__))
#define SHOW_TO_TSAN()                                                                                       \
    (AnnotateIgnoreWritesEnd(__FILE__, __LINE__), AnnotateIgnoreSyncEnd(__FILE__, __LINE__))

/* The same, but its locks still order. */
#define HIDE_ACCESSES_FROM_TSAN() AnnotateIgnoreWritesBegin(__FILE__, __LINE__)
#define SHOW_ACCESSES_TO_TSAN() AnnotateIgnoreWritesEnd(__FILE__, __LINE__)
#else
#define TELL_TSAN(call) ((void)0)
#define HIDE_ACCESSES_FROM_TSAN() ((void)0)
#define SHOW_ACCESSES_TO_TSAN() ((void)0)
#define HIDE_FROM_TSAN() ((void)0)
#define SHOW_TO_TSAN() ((void)0)
#endif

#endif
