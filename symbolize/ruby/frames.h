/* Finds Ruby's threads, and names their control frames (rb_control_frame_t). */
#pragma once

#include "compat/util/table.h"
#include "symbolize/ruby/objects.h"
#include "symbolize/unwind/script_reader.h"

/* Sets vm->address too. False until the VM has started. */
bool ruby_find_layout(struct ruby_vm *vm, uint64_t vm_pointer, struct script_layout *layout);

/* names is a name cache. */
void ruby_name_frames(const struct ruby_vm *vm, struct table *names,
                      const struct script_capture *capture, struct script_stack *script);
