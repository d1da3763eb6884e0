/* What the two halves of the recorder share. interpose.c catches the calls, and recorder.c stores them. */
#include <stdint.h>

/* Every traced function takes at most seven integers or pointers, so one type serves for all of them. */
typedef uintptr_t word;
typedef word (*entry)(word, word, word, word, word, word, word);

enum kind { REG = 1, DEREG, REREG, SITE, PROCESS };

struct function {
	const char *name;
	/* REG, DEREG or REREG, or 0 for a function that only finds others. */
	enum kind op;
	/* How its arguments are laid out. */
	int shape;
};

struct call {
	const char *function, *device;
	uint64_t address, length, handle;
	uint32_t access;
};

/* Fills `call` in from the arguments, before the call is made. */
void describe(const struct function *function, const word *in, struct call *call);
/* Adds what the call returned. Gives its errno or CUDA's error code, or 0 if it succeeded. */
uint32_t conclude(const struct function *function, const word *in, word result, struct call *call);

/* Makes the call, and records it. */
word traced(const struct function *function, entry real, const word *in, void *caller);
void start_recording(void);
