/*
 * A program to trace. Its first argument names what it does. It does not link libibverbs, so built with -DMODULE it is
 * also a module that does, as UCX's and Open MPI's are.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define WRITE IBV_ACCESS_LOCAL_WRITE
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, strerror(errno)), exit(99)))

#ifdef MODULE
struct ibv_mr *linked_reg(struct ibv_pd *pd, void *start, size_t length, int access)
{
	return (ibv_reg_mr)(pd, start, length, access);
}

int linked_dereg(struct ibv_mr *mr) { return ibv_dereg_mr(mr) ? -1 : 0; }

/* Only a search on this module's own behalf can find it. */
int finds_its_own_library(void) { return dlsym(RTLD_DEFAULT, "ibv_alloc_pd") && dlsym(RTLD_NEXT, "ibv_alloc_pd"); }
#else
typedef struct ibv_mr *reg_call(struct ibv_pd *, void *, size_t, int);
typedef int dereg_call(struct ibv_mr *);
#define FIND(library, name) ((__typeof__(&name))dlsym(library, #name))

static void *verbs;
static struct ibv_pd *pd;
static reg_call *reg;
static dereg_call *dereg;

static char *map(size_t length, int rights, int flags)
{
	char *start = mmap(NULL, length, rights, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static char *touched(size_t length) { return map(length, PROT_READ | PROT_WRITE, MAP_POPULATE); }

static void open_device(void)
{
	int count;
	struct ibv_device **list = FIND(verbs, ibv_get_device_list)(&count);

	CHECK(list && count);
	CHECK(pd = FIND(verbs, ibv_alloc_pd)(FIND(verbs, ibv_open_device)(*list)));
}

static void pair(reg_call *make, dereg_call *end, void *start, size_t length)
{
	struct ibv_mr *mr = make(pd, start, length, WRITE);

	CHECK(mr && !end(mr));
}

static void *in_a_thread(void *buffer)
{
	for (int call = 0; call < 25; call++)
		pair(reg, dereg, buffer, 6 * PAGE);
	return NULL;
}

/* Each way has a size of its own. */
static void every_way(void)
{
	void *module = dlopen("./module.so", RTLD_NOW | RTLD_LOCAL);
	struct ibv_mr *(*with_iova)(struct ibv_pd *, void *, size_t, uint64_t, int);
	char *buffer = touched(MIB);
	pthread_t threads[4];
	int status;

	CHECK(module && ((int (*)(void))dlsym(module, "finds_its_own_library"))());
	pair(dlsym(module, "linked_reg"), dlsym(module, "linked_dereg"), buffer, PAGE);
	pair(reg, dereg, buffer, 2 * PAGE);
	pair(dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.1"), dlvsym(verbs, "ibv_dereg_mr", "IBVERBS_1.1"), buffer, 3 * PAGE);
	with_iova = dlvsym(verbs, "ibv_reg_mr_iova2", "IBVERBS_1.8");
	CHECK(!dereg(with_iova(pd, buffer, 4 * PAGE, (uintptr_t)buffer, WRITE | IBV_ACCESS_REMOTE_READ)));
	with_iova = dlsym(verbs, "ibv_reg_mr_iova");
	CHECK(!dereg(with_iova(pd, buffer, 5 * PAGE, (uintptr_t)buffer, WRITE)));
	for (int at = 0; at < 4; at++)
		CHECK(!pthread_create(&threads[at], NULL, in_a_thread, buffer));
	for (int at = 0; at < 4; at++)
		pthread_join(threads[at], NULL);
	if (!fork()) {
		open_device();
		pair(reg, dereg, touched(MIB), 7 * PAGE);
		_exit(0);
	}
	CHECK(wait(&status) > 0 && !status);
	CHECK(reg(pd, map(MIB, PROT_READ | PROT_WRITE, 0), 8 * PAGE, WRITE));
	raise(SIGKILL);
}

static void must_fail(void *start, size_t length, int access, int cause)
{
	CHECK(!reg(pd, start, length, access) && errno == cause);
}

static void bad_pages(const char *file_name)
{
	char *holed = touched(4 * PAGE), *partly_read_only = touched(4 * PAGE);
	int file = open(file_name, O_RDWR | O_CREAT, 0600);

	CHECK(!mprotect(partly_read_only + PAGE, PAGE, PROT_READ) && !ftruncate(file, PAGE));
	must_fail(partly_read_only, 4 * PAGE, WRITE, EFAULT);
	must_fail(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0), PAGE, WRITE, EFAULT);
	must_fail(holed, PAGE, IBV_ACCESS_REMOTE_WRITE, EINVAL);
	CHECK(!munmap(holed + 2 * PAGE, PAGE));
	must_fail(holed, 4 * PAGE, WRITE, EFAULT);
}

/* Until there are that many, or a registration fails. The regions have gaps between them. */
static void pile_up(long most, size_t each)
{
	char *next = map(1024 * MIB, PROT_READ | PROT_WRITE, MAP_NORESERVE);

	while (most-- && reg(pd, next, each, WRITE))
		next += 2 * each;
}

static void loop(long calls, size_t length, int is_fresh)
{
	char *buffer = touched(length);

	while (calls--) {
		errno = EDOM;
		pair(reg, dereg, buffer, length);
		CHECK(errno == EDOM);
		if (is_fresh)
			CHECK(!madvise(buffer, length, MADV_DONTNEED));
	}
}

static void pin_and_unmap(void)
{
	char *buffer = touched(32 * MIB);

	CHECK(reg(pd, buffer, 32 * MIB, WRITE) && !munmap(buffer, 32 * MIB) && write(1, "ready\n", 6) > 0);
	pause();
}

/* The calls that Soft-RoCE refuses. */
static void rare_calls(void)
{
	char *buffer = touched(MIB);
	struct ibv_mr *mr = reg(pd, buffer, PAGE, WRITE | IBV_ACCESS_REMOTE_READ);
	int file = memfd_create("dmabuf", 0);

	CHECK(!FIND(verbs, ibv_rereg_mr)(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, buffer, 3 * PAGE, 0) && !dereg(mr));
	CHECK(!ftruncate(file, MIB) && !dereg(FIND(verbs, ibv_reg_dmabuf_mr)(pd, 0, MIB, 0x10000, file, WRITE)));
	CHECK(!dlsym(RTLD_DEFAULT, "ibv_reg_mr_ex") && dlerror());
}

/* As the CUDA runtime does it. */
static void cuda(void)
{
	typedef int finder(const char *, void *, int, uint64_t, int *);
	void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *pinned;
	int (*start)(unsigned), (*retain)(void **, int), (*set)(void *), (*end)(void *);
	int (*pin)(void *, size_t, unsigned), (*allocate)(void **, size_t, unsigned);
	finder *find = dlsym(driver, "cuGetProcAddress_v2");
	char *buffer = touched(MIB);

#define GET(name, function) CHECK(!find(name, &function, 12000, 0, NULL))
	GET("cuGetProcAddress", find);
	GET("cuInit", start), GET("cuDevicePrimaryCtxRetain", retain), GET("cuCtxSetCurrent", set);
	CHECK(!start(0) && !retain(&context, 0) && !set(context));
	GET("cuMemHostRegister", pin), GET("cuMemHostUnregister", end);
	CHECK(!pin(buffer, MIB, 1) && pin(buffer, PAGE, 0) == 712 && !end(buffer));
	GET("cuMemHostAlloc", allocate), GET("cuMemFreeHost", end);
	CHECK(!allocate(&pinned, 2 * MIB, 0) && !end(pinned));
}

int main(int count, char **words)
{
#define IS(name) (count > 1 && !strcmp(words[1], name))
	if (IS("cuda"))
		return cuda(), 0;
	CHECK(verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
	reg = dlsym(verbs, "ibv_reg_mr");
	dereg = dlsym(verbs, "ibv_dereg_mr");
	open_device();
	if (IS("every-way"))
		every_way();
	else if (IS("by-version"))
		pair(dlvsym(verbs, "ibv_reg_mr", "IBVERBS_1.1"), dlvsym(verbs, "ibv_dereg_mr", "IBVERBS_1.1"), touched(PAGE), PAGE);
	else if (IS("bad-pages"))
		bad_pages(words[2]);
	else if (IS("part-of-a-huge-page"))
		must_fail(map(2 * MIB, PROT_READ | PROT_WRITE, MAP_HUGETLB), PAGE, WRITE, EINVAL);
	else if (IS("pile-up"))
		pile_up(-1, atol(words[2]));
	else if (IS("hold"))
		pile_up(atol(words[2]), PAGE);
	else if (IS("loop") || IS("fresh"))
		loop(atol(words[2]), atol(words[3]), IS("fresh"));
	else if (IS("pin-and-unmap"))
		pin_and_unmap();
	else if (IS("rare-calls"))
		rare_calls();
	else
		return 2;
	return 0;
}
#endif
