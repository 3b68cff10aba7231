/* What the interpreter's file tells: its release, and where its unexported parts are. */
#pragma once

#include "symbolize/unwind/script_stack.h"

/* Where a class keeps its name, and a singleton class its object. */
enum ruby_class_storage {
    CLASS_IN_TABLE,  /* in hidden instance variables, in an st_table */
    CLASS_IN_SHAPE,  /* the same, in an array that a shape describes */
    CLASS_IN_FIELDS, /* at classpath and attached_object */
};

/* The offsets that differ between releases, by the names in vm_core.h. */
struct ruby_release {
    int version; /* 304 is 3.4 */
    int vm_main_thread, thread_vm, thread_ec, ec_stack_start, control_frame_bytes;
    int body_insns_info, insn_info_bytes;
    enum ruby_class_storage class_storage;
    int classpath, attached_object;
    uint32_t singleton_flag;
    int max_iv_count; /* in a class; only for 3.2 and 3.3 */
};

/* Addresses are link-time ones. */
struct ruby_binary {
    const struct ruby_release *release;
    uint64_t vm_pointer;   /* ruby_current_vm_ptr */
    uint64_t symbols;      /* ruby_global_symbols */
    uint64_t core;         /* vm_exec_core(), the interpreter; or 0 */
    struct eval_loop loop; /* vm_exec(), which runs both the interpreter and the JIT's code */
};

/* It lives as long as the file. NULL if the release or the build is not known. */
const struct ruby_binary *ruby_binary_of(struct elf_file *file);
