/* Where one release of CPython keeps what is needed of it. The ints are offsets in bytes. */
#pragma once

#include "symbolize/elf/elf_file.h"

struct python_release {
    int minor; /* the N of 3.N */
    struct {
        int interpreters, main_thread;
    } runtime; /* _PyRuntimeState */
    struct {
        int next, threads;
        int gil;               /* from 3.12, of the pointer to it */
        int gc, gc_collecting; /* from 3.13; the second is in the first */
    } interpreter;             /* PyInterpreterState */
    struct {
        int next, thread_id;
        int frame;        /* in 3.11 and 3.12, of the pointer to a _PyCFrame */
        int cframe_frame; /* in that; otherwise SCRIPT_NONE */
    } thread;             /* PyThreadState */
    struct {
        int previous, code;
        int instruction; /* an index up to 3.10, and a pointer from 3.11 */
        int detail;      /* f_globals up to 3.10, is_entry in 3.11, and owner from 3.12 */
    } frame;             /* PyFrameObject up to 3.10, and _PyInterpreterFrame from 3.11 */
    struct {
        int name; /* the qualified one from 3.11 */
        int file, first_line, line_table;
        int own_name;
        int size; /* from 3.11 the instructions follow */
    } code;       /* PyCodeObject */
    struct {
        int ascii, other; /* where the characters start */
    } string;
};

/* Fails, with the reason as the error text, for a release or a build whose layout is not known. */
int python_release_find(struct elf_file *file, struct python_release *release);
