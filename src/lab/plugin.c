/* A QEMU plugin that counts the instructions of each timed call by call stack, on one x86-64 CPU.
 *
 * The guest marks a call by loading a constant before it and another after it; probe/counted.rs is
 * that end. Counting runs from the first clock read between the marks to the last, so it covers what
 * the stopwatch does. Each call is appended to the file `calls`: a line of "COUNT outer;inner" for
 * each stack, then an empty line. Names come from the file `symbols`, a copy of the guest's kallsyms.
 * A stack that ends in "[off the CPU]" is where the call slept, and its count is how often the CPU went idle there.
 *
 * No register can be read, so the stack is a shadow, kept from how each block of code ends. */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* QEMU's side, for which Debian ships no header. */
struct tb;
struct insn;
struct qemu_info {
    const char *target;
    int oldest_version, version;
};
/* Its callback's arguments depend on the version, and the last argument is new in version 7. */
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void *callback, void *);
void qemu_plugin_register_vcpu_tb_exec_cb(struct tb *, void (*)(unsigned, void *), int flags, void *);
void qemu_plugin_register_vcpu_mem_cb(struct insn *, void (*)(unsigned, uint32_t, uint64_t, void *),
                                      int flags, int accesses, void *);
uint64_t qemu_plugin_tb_vaddr(const struct tb *);
size_t qemu_plugin_tb_n_insns(const struct tb *);
struct insn *qemu_plugin_tb_get_insn(const struct tb *, size_t);
size_t qemu_plugin_insn_size(const struct insn *);
/* Up to version 2 it returns the bytes. Later it copies them. */
const void *qemu_plugin_insn_data(const struct insn *, void *copy, size_t room);
extern void qemu_plugin_scoreboard_new(void) __attribute__((weak));
enum { READS_AND_WRITES = 3 };

static int qemu_version;

#ifdef API_7
/* QEMU 11.1 refuses every older version. */
int qemu_plugin_version = 7;
#else
int qemu_plugin_version = 1;

/* QEMU 9.0 refuses version 1 and older ones refuse 2. It is also the first with scoreboards. */
__attribute__((constructor)) static void choose_version(void) {
    if (qemu_plugin_scoreboard_new)
        qemu_plugin_version = 2;
}
#endif

static void *need(void *resource) {
    if (!resource) {
        perror("mrbench's plugin");
        exit(1);
    }
    return resource;
}

static bool starts(const char *text, const char *start) {
    return !strncmp(text, start, strlen(start));
}

/* Functions. */

struct function {
    uint64_t address;
    const char *name;
    /* A handler is entered at its start, and a table of stubs anywhere. */
    bool is_handler, is_table_of_stubs, takes_exceptions;
};

static struct function *functions;
static size_t function_count;
static const struct function UNKNOWN = {.name = "[unknown]"}, USER_SPACE = {.name = "[user space]"},
                             OTHER_TASKS = {.name = "[other tasks]"}, OFF_CPU = {.name = "[off the CPU]"};

/* A section's bound, such as __sched_text_start, shares its address with a function. */
static int clumsiness(const char *name) {
    bool is_bound = starts(name, "__") && (strstr(name, "_text_") || strstr(name, "_thunk_start"));
    return (int)strlen(name) + 1000 * is_bound;
}

/* Of several names for one address, the best comes last, and so is the one found. */
static int by_address(const void *left, const void *right) {
    const struct function *a = left, *b = right;
    if (a->address != b->address)
        return a->address < b->address ? -1 : 1;
    return clumsiness(b->name) - clumsiness(a->name);
}

static void load_functions(void) {
    FILE *file = need(fopen("symbols", "r"));
    char line[1024], name[1024];
    while (fgets(line, sizeof line, file)) {
        char *rest, type;
        uint64_t address = strtoull(line, &rest, 16);
        if (sscanf(rest, " %c %1023s", &type, name) != 2 || !strchr("tTwW", type))
            continue;
        if (function_count % 4096 == 0)
            functions = need(realloc(functions, (function_count + 4096) * sizeof *functions));
        functions[function_count++] = (struct function){
            .address = address,
            .name = need(strdup(name)),
            .is_handler = starts(name, "asm_exc_") || starts(name, "asm_sysvec_"),
            .is_table_of_stubs = starts(name, "irq_entries_start") || starts(name, "spurious_entries_start"),
            .takes_exceptions = starts(name, "asm_exc_"),
        };
    }
    fclose(file);
    qsort(functions, function_count, sizeof *functions, by_address);
}

static const struct function *function_at(uint64_t address) {
    if ((int64_t)address >= 0)
        return &USER_SPACE;
    size_t low = 0, high = function_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (functions[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &functions[low - 1] : &UNKNOWN;
}

/* The tree of stacks. */

struct node {
    const struct function *function;
    struct node *parent, *child, *sibling;
    /* So far, and as of the latest clock read. */
    uint64_t running, counted;
};

static struct node root;

static struct node *child_of(struct node *parent, const struct function *function) {
    struct node **place = &parent->child;
    while (*place && (*place)->function != function)
        place = &(*place)->sibling;
    if (!*place) {
        *place = need(malloc(sizeof **place));
        **place = (struct node){.function = function, .parent = parent};
    }
    return *place;
}

static void read_clock(struct node *node, bool is_first) {
    for (; node; node = node->sibling) {
        node->counted = node->running = is_first ? 0 : node->running;
        read_clock(node->child, is_first);
    }
}

static void write_stack(FILE *file, const struct node *node) {
    if (node->parent != &root) {
        write_stack(file, node->parent);
        fputc(';', file);
    }
    fputs(node->function->name, file);
}

static void write_and_free(FILE *file, struct node *node) {
    while (node) {
        if (node->counted) {
            fprintf(file, "%llu ", (unsigned long long)node->counted);
            write_stack(file, node);
            fputc('\n', file);
        }
        write_and_free(file, node->child);
        struct node *next = node->sibling;
        free(node);
        node = next;
    }
}

/* The shadow stack. */

enum ending { GOES_ON, CALLS, RETURNS, RETURNS_FROM_INTERRUPT, READS_CLOCK, BEGINS_CALL, ENDS_CALL };

struct block {
    uint64_t start, last_start, end;
    uint32_t length;
    enum ending ending;
    /* Looked up when it is first needed. */
    const struct function *function;
};

struct frame {
    enum { CALLED, JUMPED_TO, ENTERED } how;
    struct node *node;
    /* The block that called, or that was interrupted. */
    struct block *from;
};

enum { DEEPEST = 512 };
static struct frame frames[DEEPEST];
static int top;
static struct block *last;

static void push(int how, const struct function *function) {
    if (top + 1 < DEEPEST) {
        frames[top + 1] = (struct frame){how, child_of(frames[top].node, function), last};
        top++;
    }
}

static void return_to(uint64_t address) {
    for (int at = top; frames[at].how != ENTERED; at--) {
        if (frames[at].how == CALLED && frames[at].from->end == address) {
            top = at - 1;
            return;
        }
    }
    /* A retpoline, which has replaced the address that it returns to. */
    while (frames[top].how == JUMPED_TO)
        top--;
    top -= frames[top].how == CALLED;
}

/* A tail call keeps its caller on the stack. A jump back, as from a cold part, takes it off. */
static void jump_to(const struct function *function) {
    int at = top;
    while (frames[at].node->function != function && frames[at].how == JUMPED_TO)
        at--;
    if (frames[at].node->function == function)
        top = at;
    else
        push(JUMPED_TO, function);
}

/* Returns whether `block` is the rest of one that faulted, which has been counted whole. */
static bool leave_interrupt(const struct block *block) {
    while (frames[top].how != ENTERED)
        top--;
    if (top == 0)
        return false;
    bool was_fault = frames[top].node->function->takes_exceptions;
    last = frames[top--].from;
    return was_fault && last->start <= block->start && block->start < last->end;
}

/* An instruction that crosses into the next page gets a block of its own, but QEMU 7.2 lists it at the
 * end of the block before as well. That shows when it is the next to run. */
static void drop_repeated_instruction(const struct block *block) {
    if (block->start != last->last_start || last->length == 1 || block->start % 4096 <= 4096 - 15)
        return;
    last->length--;
    last->end = last->last_start;
    last->last_start = 0;
    if (last->ending == CALLS)
        last->ending = GOES_ON;
    frames[top].node->running--;
}

static bool is_interrupt(const struct block *block) {
    const struct function *function = block->function;
    return (function->is_handler && block->start == function->address) ||
           (function->is_table_of_stubs && last->function != function);
}

static void follow(struct block *block) {
    const struct function *function = block->function;
    if (last->ending == RETURNS_FROM_INTERRUPT && leave_interrupt(block)) {
        last = block;
        return;
    }
    drop_repeated_instruction(block);
    if (function == &USER_SPACE) {
        top = 0;
    } else if (top == 0 || is_interrupt(block)) {
        push(ENTERED, function);
    } else {
        if (last->ending == CALLS)
            push(CALLED, function);
        else if (last->ending == RETURNS)
            return_to(block->start);
        jump_to(function);
    }
    frames[top].node->running += block->length;
    last = block;
}

/* Calls. */

static bool is_in_call, has_read_clock, is_switched_out, is_idle;
/* Where the measuring task's stack pointer is saved, which tells it from the others. */
static uint64_t own_task;

static void begin_call(struct block *block) {
    if (!functions)
        load_functions();
    top = 0;
    frames[0] = (struct frame){ENTERED, child_of(&root, &USER_SPACE), block};
    last = block;
    is_in_call = true;
    has_read_clock = is_switched_out = is_idle = false;
}

static void end_call(void) {
    FILE *file = need(fopen("calls", "a"));
    write_and_free(file, root.child);
    fputc('\n', file);
    need(fclose(file) ? NULL : &root);
    root.child = NULL;
    is_in_call = false;
}

static void on_block(unsigned cpu, void *data) {
    (void)cpu;
    struct block *block = data;
    if (!is_in_call) {
        if (block->ending == BEGINS_CALL)
            begin_call(block);
        return;
    }
    if (is_idle)
        return;
    if (!block->function)
        block->function = function_at(block->start);
    if (is_switched_out) {
        child_of(child_of(&root, &OTHER_TASKS), block->function)->running += block->length;
        return;
    }
    follow(block);
    if (block->ending == READS_CLOCK) {
        read_clock(root.child, !has_read_clock);
        has_read_clock = true;
    } else if (block->ending == ENDS_CALL) {
        end_call();
    }
}

static void on_leaving_task(unsigned cpu, uint32_t access, uint64_t address, void *data) {
    (void)cpu, (void)access, (void)data;
    if (!is_switched_out)
        own_task = address;
}

static void on_entering_task(unsigned cpu, uint32_t access, uint64_t address, void *data) {
    (void)cpu, (void)access, (void)data;
    is_switched_out = is_in_call && address != own_task;
    /* The idle task is the only one that lies in the kernel's own image. */
    is_idle = is_switched_out && address >= 0xffffffff80000000;
    if (is_idle)
        child_of(frames[top].node, &OFF_CPU)->running++;
}

/* Translation. */

static enum ending ending_of(const uint8_t *code, size_t size, bool is_kernel) {
    /* Segment, size, repeat and REX prefixes. */
    while (size > 1 && (memchr("\x2e\x3e\x66\x67\xf2\xf3", *code, 6) || *code >> 4 == 4))
        code++, size--;
    if (is_kernel) {
        if (*code == 0xe8 || (*code == 0xff && (code[1] >> 3 & 7) == 2))
            return CALLS;
        return *code == 0xc3 ? RETURNS : *code == 0xcf ? RETURNS_FROM_INTERRUPT : GOES_ON;
    }
    /* rdtsc and rdtscp. */
    if ((size == 2 && !memcmp(code, "\x0f\x31", 2)) || (size == 3 && !memcmp(code, "\x0f\x01\xf9", 3)))
        return READS_CLOCK;
    /* movabs, to any register. */
    if (size == 9 && (*code & 0xf8) == 0xb8 && !memcmp(code + 1, "mrbench", 7))
        return code[8] == '<' ? BEGINS_CALL : code[8] == '>' ? ENDS_CALL : GOES_ON;
    return GOES_ON;
}

static void on_translation(void *first, void *second) {
    struct tb *tb = qemu_plugin_version < 7 ? second : first;
    struct block *block = need(calloc(1, sizeof *block));
    block->end = block->start = qemu_plugin_tb_vaddr(tb);
    block->length = qemu_plugin_tb_n_insns(tb);
    bool is_kernel = (int64_t)block->start < 0;
    for (size_t index = 0; index < block->length; index++) {
        struct insn *insn = qemu_plugin_tb_get_insn(tb, index);
        size_t size = qemu_plugin_insn_size(insn);
        uint8_t code[16] = {0};
        const void *bytes = qemu_plugin_insn_data(insn, code, sizeof code);
        if (qemu_version < 3)
            memcpy(code, bytes, size < sizeof code ? size : sizeof code);
        block->last_start = block->end;
        block->end += size;
        if (block->ending == GOES_ON)
            block->ending = ending_of(code, size, is_kernel);
        /* __switch_to_asm's "mov %rsp, OFFSET(%rdi)" and "mov OFFSET(%rsi), %rsp". */
        if (is_kernel && !memcmp(code, "\x48\x89\xa7", 3))
            qemu_plugin_register_vcpu_mem_cb(insn, on_leaving_task, 0, READS_AND_WRITES, NULL);
        if (is_kernel && !memcmp(code, "\x48\x8b\xa6", 3))
            qemu_plugin_register_vcpu_mem_cb(insn, on_entering_task, 0, READS_AND_WRITES, NULL);
    }
    qemu_plugin_register_vcpu_tb_exec_cb(tb, on_block, 0, block);
}

/* With any argument, it only shows that it can be loaded. */
int qemu_plugin_install(uint64_t id, const struct qemu_info *info, int argc, char **argv) {
    (void)argv;
    if (argc > 0)
        exit(0);
    qemu_version = info->version;
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation, NULL);
    return 0;
}
