#include "compat/util/array.h"
#include "symbolize/unwind/call_chain.h"
#include "tests/unit/suite.h"

#define SLOT(index) (0x7000 + 8 * (uint64_t)(index))

/* What an earlier call left behind, and then two frames. The third is not in the copy. */
static const uint64_t words[] = {0x99, 0xa1, 0, SLOT(6), 0xa1, 0, SLOT(100), 0xa2};

static struct stack_copy with_chain(const uint64_t *chain, size_t length)
{
    return (struct stack_copy){.registers.value[CPU_SP] = SLOT(0),
                               .bytes = (const uint8_t *)words,
                               .size = sizeof(words),
                               .chain = chain,
                               .chain_length = length};
}

START_TEST(a_stale_return_address_is_not_the_start)
{
    static const uint64_t chain[] = {0xa0, 0xa1, 0xa2, 0xa3};
    struct stack_copy copy = with_chain(chain, ARRAY_SIZE(chain));

    copy.registers.value[CPU_BP] = call_chain_start(&copy);
    ck_assert_uint_eq(copy.registers.value[CPU_BP], SLOT(3));
    ck_assert_uint_eq(call_chain_index(&copy, SLOT(100)), 3);
    ck_assert_uint_eq(call_chain_index(&copy, SLOT(0)), 0);
}

START_TEST(a_chain_that_is_not_in_the_copy_has_no_start)
{
    static const uint64_t chain[] = {0xa0, 0xb1};

    for (size_t length = 0; length <= ARRAY_SIZE(chain); length++) {
        struct stack_copy copy = with_chain(chain, length);

        ck_assert_uint_eq(call_chain_start(&copy), 0);
    }
}

START_TEST(a_chain_may_start_on_the_stack_that_a_signal_interrupted)
{
    static const uint64_t chain[] = {0xa0, 0xb1};
    struct stack_copy copy = with_chain(chain, ARRAY_SIZE(chain));

    ck_assert_uint_eq(call_chain_index(&copy, SLOT(900)), 0);
    copy.only_sp_and_ip = true;
    ck_assert_uint_eq(call_chain_index(&copy, SLOT(900)), 1);
}

SUITE_MAIN("call_chain", a_stale_return_address_is_not_the_start,
           a_chain_that_is_not_in_the_copy_has_no_start,
           a_chain_may_start_on_the_stack_that_a_signal_interrupted)
