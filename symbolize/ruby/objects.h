/* Strings, symbols and classes in a Ruby process. Any of its memory may be garbage. */
#pragma once

#include "compat/proc/process.h"
#include "symbolize/ruby/binary.h"

struct ruby_vm {
    struct process *process;
    const struct ruby_release *release;
    uint64_t address; /* of its rb_vm_t */
    uint64_t symbols; /* the address of ruby_global_symbols */
};

enum {
    RUBY_T_MASK = 0x1f,
    RUBY_T_CLASS = 0x02,
    RUBY_T_MODULE = 0x03,
    RUBY_T_STRING = 0x05,
    RUBY_T_ARRAY = 0x07,
    RUBY_T_IMEMO = 0x1a,
    RUBY_FL_USHIFT = 12,
};

/* The first slot of any object. */
struct ruby_object {
    uint64_t flags;
    uint64_t fields[4];
};

/* 0 if it cannot be read. */
uint64_t ruby_word(const struct ruby_vm *vm, uint64_t address);
/* Returns its RUBY_T_ type, or 0 if the value is no object. */
int ruby_object(const struct ruby_vm *vm, uint64_t value, struct ruby_object *object);
/* 0 if there is no such element. */
uint64_t ruby_array_element(const struct ruby_vm *vm, uint64_t array, uint64_t index);

/* Each is interned, or NULL. */
const char *ruby_string(const struct ruby_vm *vm, uint64_t value);
const char *ruby_id_name(const struct ruby_vm *vm, uint64_t id);
/* A singleton class has the name of its class or module. An anonymous class has none. */
const char *ruby_class_name(const struct ruby_vm *vm, uint64_t class);
