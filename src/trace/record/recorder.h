/*
 * The recorder: the library that `mrbench trace` preloads into a program.
 *
 *   modules.c  while a library is loaded, points its traced functions at stubs
 *   calls.c    the stubs, and what each function's arguments mean
 *   stack.c    who called
 *   log.c      the trace's file, and the socket to mrbench
 *
 * A traced call may come from a signal handler, an allocator or the child of a fork. So the recorder takes no lock, never
 * allocates, and uses under 2 KiB of stack. It calls almost nothing in libc: a sanitizer or UCX may have replaced libc's
 * functions, and the program's glibc may be older than the one that mrbench was built with.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define COUNT(array) (sizeof(array) / sizeof(*(array)))
#define LOAD(place) __atomic_load_n(place, __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(place, value, __ATOMIC_RELEASE)
#define REPLACE(place, old, value) __atomic_compare_exchange_n(place, old, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
#define SMALLEST_PAGE 4096

/* Every traced function takes at most seven integers or pointers, so one type serves for all of them. */
typedef uintptr_t word;
typedef word (*entry)(word, word, word, word, word, word, word);

/* src/trace/files/raw.rs and src/trace/record/examiner.rs have these numbers too. */
enum kind { REG = 1, DEREG, REREG, SITE, PROCESS, GAP, CLOSE, FORK_INIT, SNAPSHOT, UNDER_WAY = 0x100 };
enum gap { CANNOT_OPEN, CANNOT_EXTEND, CANNOT_MAP, CANNOT_REDIRECT, TOO_MANY_COPIES, NEW_ROOT };

struct function {
	const char *name;
	/* REG, DEREG, REREG, CLOSE or FORK_INIT, or 0 for a function that only finds others. */
	enum kind op;
	/* How its arguments are laid out. */
	int shape;
};

struct registers { word pc, sp, fp; };

/* A stub pushes this on the stack. */
struct invocation {
	word slot, in[7];
	struct registers caller;
};

struct call {
	const char *function, *device;
	/* `domain` is the protection domain, and `context` the open device that has it. */
	uint64_t address, length, handle, domain, context;
	/* A hash of the function, the device and the stack. */
	uint64_t stack;
	uint32_t access;
};

/* These values of `access` are this library's own. src/trace/diagnosis.rs knows them too. */
#define SAME_ACCESS UINT32_MAX
#define DMABUF (1u << 31)
#define NO_FILE (1u << 30)
#define GPU_MEMORY (1u << 29)

/* A loaded program or library. `end` is 0 once it is known to be unloaded. */
struct module {
	word start, end, base, unwind_table, identity;
	const char *name;
	int has_traced_functions;
};

/* Text that is being written. Nothing is written past `room`, but `used` goes on counting. */
struct text {
	char *start;
	size_t used, room;
};

/* modules.c. `unloads` changes when an address may have come to mean other code. */
extern word unloads;
/* The clock_gettime that the kernel maps into each process. NULL if it has none. */
extern int (*kernels_clock)(clockid_t, struct timespec *);
const struct module *module_at(word address);

/* calls.c. `functions` ends with an entry that has no name. */
extern const struct function functions[];
/* The address of a stub that records a call of `real`, or `real` itself if no stub is free. */
word stub_for(const struct function *function, word real);
void free_stubs_of(const struct module *module);
/* Fills `call` in from the arguments, before the call is made. */
void describe(const struct function *function, const word *in, struct call *call);
/* Adds what the call returned. Gives its errno or CUDA's error code, or 0 if it succeeded. */
uint32_t conclude(const struct function *function, const word *in, word result, struct call *call);

/* stack.c. `unwind` gives return addresses, innermost first. `add_frame` adds a module's name and an offset. */
int is_readable(word address);
int unwind(struct registers frame, word *frames, int most);
void add_frame(struct text *text, word return_address);

/* log.c. `start_recording` returns 0 if this process is not to be traced. `traced` makes the call, and records it. */
extern char program[];
int start_recording(void);
word traced(const struct function *function, entry real, const struct invocation *invocation);
void report_gap(enum gap why, int cause);

/* A system call, as libc's `syscall` makes it. */
#define KERNEL(name, ...) kernel(SYS_##name, WORDS(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
#define WORDS(a, b, c, d, e, f, ...) (word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f)

static inline long kernel(word number, word a, word b, word c, word d, word e, word f)
{
#ifdef __x86_64__
	register word r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	word result = number;

	__asm__ volatile("syscall" : "+a"(result) : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9) : "rcx", "r11", "memory");
#else
	register word x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b, x2 __asm__("x2") = c;
	register word x3 __asm__("x3") = d, x4 __asm__("x4") = e, x5 __asm__("x5") = f;
	word result;

	__asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
	result = x0;
#endif
	return result > (word)-4096 ? errno = -result, -1 : (long)result;
}

/* What follows `start` in `text`, or NULL if it does not begin so. */
static inline const char *after(const char *text, const char *start)
{
	for (; text && *start; text++, start++)
		if (*text != *start)
			return NULL;
	return text;
}

static inline int is_same(const char *a, const char *b) { return (a = after(a, b)) && !*a; }

/* The entry of the environment that begins with `start`, from after that beginning. */
static inline char *variable(const char *start)
{
	const char *value = NULL;

	for (char **entry = environ; entry && *entry && !value; entry++)
		value = after(*entry, start);
	return (char *)value;
}

static inline uint64_t mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

static inline uint64_t mix_text(uint64_t hash, const char *text)
{
	while (*text)
		hash = mix(hash, *text++);
	return hash;
}

static inline void add_letter(struct text *text, char letter)
{
	if (text->used++ < text->room)
		text->start[text->used - 1] = letter;
}

/* Each field of a text ends with a NUL. */
static inline void add_field(struct text *text, const char *field)
{
	do
		add_letter(text, *field);
	while (*field++);
}
