/* The traced functions: the stubs that stand for them, and what their arguments mean. */
#include "recorder.h"

#include <infiniband/verbs.h>
#include <sys/auxv.h>

enum shape {
	MR, MR_IOVA, MR_DMABUF, MR_EX, MR_CHANGE, MR_END, UMEM, UMEM_EX, UMEM_END, NO_REGION,
	/* The rest are CUDA's. */
	HOST_RANGE, HOST_ALLOC, HOST_ALLOC_PLAIN, HOST_END, FINDER,
};

const struct function functions[] = {
	{"ibv_reg_mr", REG, MR},
	{"ibv_reg_mr_iova", REG, MR_IOVA},
	{"ibv_reg_mr_iova2", REG, MR_IOVA},
	{"ibv_reg_dmabuf_mr", REG, MR_DMABUF},
	{"ibv_reg_mr_ex", REG, MR_EX},
	{"ibv_rereg_mr", REREG, MR_CHANGE},
	{"ibv_dereg_mr", DEREG, MR_END},
	{"ibv_dealloc_pd", CLOSE, NO_REGION},
	{"ibv_close_device", CLOSE, NO_REGION},
	{"ibv_fork_init", FORK_INIT, NO_REGION},
	{"mlx5dv_reg_dmabuf_mr", REG, MR_DMABUF},
	{"mlx5dv_devx_umem_reg", REG, UMEM},
	{"mlx5dv_devx_umem_reg_ex", REG, UMEM_EX},
	{"mlx5dv_devx_umem_dereg", DEREG, UMEM_END},
	{"cuMemHostRegister", REG, HOST_RANGE},
	{"cuMemHostRegister_v2", REG, HOST_RANGE},
	{"cuMemHostUnregister", DEREG, HOST_END},
	{"cuMemHostAlloc", REG, HOST_ALLOC},
	{"cuMemAllocHost_v2", REG, HOST_ALLOC_PLAIN},
	{"cuMemFreeHost", DEREG, HOST_END},
	{"cuGetProcAddress", 0, FINDER},
	{"cuGetProcAddress_v2", 0, FINDER},
	{0},
};

/* How the arguments of ibv_reg_mr_ex and mlx5dv_devx_umem_reg_ex begin. Older headers lack both. */
struct mr_request { size_t length; int access; uint64_t given, iova; void *address; int file; };
struct umem_request { void *address; size_t length; uint32_t access; uint64_t page_sizes, given; int file; };
enum { UMEM_FILE_IS_GIVEN = 1, ADDRESS_IS_GIVEN = 1 << 1, FILE_IS_GIVEN = 1 << 2 };

/* Libraries ask whether dma-bufs work by registering descriptor -1. */
static uint32_t dmabuf(int file) { return file < 0 ? DMABUF | NO_FILE : DMABUF; }

void describe(const struct function *function, const word *in, struct call *call)
{
	const struct ibv_pd *pd = (void *)in[0];
	const struct ibv_mr *mr = (void *)in[0];
	const struct mr_request *of_mr = (void *)in[1];
	const struct umem_request *of_umem = (void *)in[1];

#define IS(domain_, context_, address_, length_, access_) \
	call->domain = (word)(domain_), call->context = (word)(context_); \
	call->address = (word)(address_), call->length = length_, call->access = access_; \
	break

	call->handle = function->op == REG ? 0 : in[0];
	switch (function->shape) {
	case MR: IS(pd, pd->context, in[1], in[2], in[3]);
	case MR_IOVA: IS(pd, pd->context, in[1], in[2], in[4]);
	case MR_DMABUF: IS(pd, pd->context, in[3], in[2], in[5] | dmabuf(in[4]));
	case MR_EX: IS(pd, pd->context, of_mr->given & ADDRESS_IS_GIVEN ? (word)of_mr->address : of_mr->iova,
		       of_mr->length, of_mr->access | (of_mr->given & FILE_IS_GIVEN ? dmabuf(of_mr->file) : 0));
	case MR_CHANGE: IS(in[1] & IBV_REREG_MR_CHANGE_PD ? in[2] : (word)mr->pd, mr->context,
			   in[1] & IBV_REREG_MR_CHANGE_TRANSLATION ? in[3] : (word)mr->addr,
			   in[1] & IBV_REREG_MR_CHANGE_TRANSLATION ? in[4] : mr->length,
			   in[1] & IBV_REREG_MR_CHANGE_ACCESS ? in[5] : SAME_ACCESS);
	case MR_END: IS(0, mr->context, mr->addr, mr->length, 0);
	case UMEM: IS(in[0], in[0], in[1], in[2], in[3]);
	case UMEM_EX: IS(in[0], in[0], of_umem->address, of_umem->length,
			 of_umem->access | (of_umem->given & UMEM_FILE_IS_GIVEN ? dmabuf(of_umem->file) : 0));
	case HOST_RANGE: IS(0, 0, in[0], in[1], in[2]);
	case HOST_ALLOC: IS(0, 0, 0, in[1], in[2]);
	case HOST_ALLOC_PLAIN: IS(0, 0, 0, in[1], 0);
	case HOST_END: IS(0, 0, in[0], 0, 0);
	}
	call->device = call->context ? ((struct ibv_context *)call->context)->device->name : function->shape < HOST_RANGE ? "" : "cuda";
}

/*
 * The kernel has just pinned the range. If the process has no page there, it is a GPU's, which a peer-memory driver took.
 * From Linux 5.14 the kernel can tell that without reading the address.
 */
static int is_gpu_memory(const struct call *call)
{
	enum { POPULATE_READ = 22 };
	static word last_of_the_host;
	word page;

	if (call->access & (DMABUF | IBV_ACCESS_ON_DEMAND) || !call->length || LOAD(&last_of_the_host) == call->address)
		return 0;
	page = call->address & -getauxval(AT_PAGESZ);
	if (KERNEL(madvise, page, 1, POPULATE_READ) && (!KERNEL(madvise, page, 0, POPULATE_READ) || !is_readable(page)))
		return 1;
	STORE(&last_of_the_host, call->address);
	return 0;
}

static int returns_a_handle(const struct function *function) { return function->op == REG && function->shape < HOST_RANGE; }

uint32_t conclude(const struct function *function, const word *in, word result, struct call *call)
{
	uint32_t cause = errno ? errno : EIO;

	if (returns_a_handle(function)) {
		call->access |= result && is_gpu_memory(call) ? GPU_MEMORY : 0;
		return (call->handle = result) ? 0 : cause;
	}
	if ((int)result)
		return (int)result < 0 ? cause : (uint32_t)result;
	if (function->shape == HOST_ALLOC || function->shape == HOST_ALLOC_PLAIN)
		call->address = *(word *)in[0];
	if (function->op == REG)
		call->handle = call->address;
	return 0;
}

/* Each function has a stub for each of this many addresses: one for every copy of its library. */
#define COPIES 8
#define STUB_COUNT 256
#define STUB_SIZE 32
#define QUOTED(text) #text
#define VALUE(name) QUOTED(name)

_Static_assert(COUNT(functions) * COPIES <= STUB_COUNT, "too few stubs");
extern const char stubs[] __attribute__((visibility("hidden")));
static word reals[STUB_COUNT];

/* Each stub puts its number in a register. The code after them builds a struct invocation, and calls `enter`. */
#define STUBS(each, all) \
	__asm__(".pushsection .text; .balign " VALUE(STUB_SIZE) "; stubs: .cfi_startproc; .set slot, 0;" \
		".rept " VALUE(STUB_COUNT) ";" each "; .balign " VALUE(STUB_SIZE) "; .set slot, slot + 1; .endr;" \
		"1:" all "; .cfi_endproc; .popsection");

#if defined(__x86_64__)
/* UCX writes a jump over the first 13 bytes of cuMemFreeHost, and can move only a few kinds of instruction aside. */
STUBS(".rept 3; mov $slot, %eax; .endr; jmp 1f",
      "lea 8(%rsp), %r11;"
      ".irp value, %rbp, %r11, -8(%r11), (%r11), %r9, %r8, %rcx, %rdx, %rsi, %rdi, %rax;"
      "pushq \\value; .cfi_adjust_cfa_offset 8; .endr;"
      "mov %rsp, %rdi; call enter; add $88, %rsp; .cfi_def_cfa_offset 8; ret")
#elif defined(__aarch64__)
STUBS("hint 34; mov x9, slot; b 1f",
      "mov x10, sp; stp x9, x0, [sp, -96]!; .cfi_def_cfa_offset 96;"
      "stp x1, x2, [sp, 16]; stp x3, x4, [sp, 32]; stp x5, x6, [sp, 48]; stp x30, x10, [sp, 64]; str x29, [sp, 80];"
      ".cfi_offset 30, -32; mov x0, sp; bl enter; ldr x30, [sp, 64]; .cfi_restore 30; add sp, sp, 96; .cfi_def_cfa_offset 0; ret")
#endif

word stub_for(const struct function *function, word real)
{
	size_t first = (function - functions) * COPIES;

	if (real - (word)stubs < STUB_COUNT * STUB_SIZE)
		return real;
	for (size_t slot = first; slot < first + COPIES; slot++) {
		word taken = 0;

		if (REPLACE(&reals[slot], &taken, real) || taken == real)
			return (word)stubs + slot * STUB_SIZE;
	}
	report_gap(TOO_MANY_COPIES, 0);
	return real;
}

void free_stubs_of(const struct module *module)
{
	for (size_t slot = 0; slot < STUB_COUNT; slot++)
		if (reals[slot] >= module->start && reals[slot] < module->end)
			STORE(&reals[slot], 0);
}

/* cuGetProcAddress is given a name without its version, and finds the newest. Of two versions, that is listed last. */
static word stub_for_found(const char *name, word found)
{
	const struct function *newest = NULL;

	for (const struct function *function = functions; function->name; function++)
		if (is_same(function->name, name) || is_same(after(function->name, name), "_v2"))
			newest = function;
	return newest && found ? stub_for(newest, found) : found;
}

__attribute__((used)) word enter(const struct invocation *invocation)
{
	const struct function *function = &functions[invocation->slot / COPIES];
	entry real = (entry)LOAD(&reals[invocation->slot]);
	const word *in = invocation->in;
	word result;

	if (function->op)
		return traced(function, real, invocation);
	result = real(in[0], in[1], in[2], in[3], in[4], in[5], in[6]);
	if ((int)result == 0)
		*(word *)in[1] = stub_for_found((char *)in[0], *(word *)in[1]);
	return result;
}
