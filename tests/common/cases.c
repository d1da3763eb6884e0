/* Programs with one thing wrong, or with nothing wrong that looks so. The first argument names one. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096L
#define MIB (1L << 20)
#define WRITE IBV_ACCESS_LOCAL_WRITE
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, strerror(errno)), exit(99)))

static struct ibv_pd *pd;

static struct ibv_pd *domain_on(int device) { return ibv_alloc_pd(ibv_open_device(ibv_get_device_list(&(int){0})[device])); }

static char *map(void *at, size_t length, int rights, int flags)
{
	char *start = mmap(at, length, rights, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);

	CHECK(start != MAP_FAILED);
	return start;
}

static char *touched(size_t length, int pages)
{
	char *start = map(NULL, length + 2 * MIB, PROT_READ | PROT_WRITE, 0);

	start += -(uintptr_t)start % (2 * MIB);
	madvise(start, length, pages);
	return memset(start, 1, length);
}

static struct ibv_mr *reg(struct ibv_pd *own, void *start, size_t length, int access)
{
	struct ibv_mr *mr = ibv_reg_mr(own, start, length, access);

	CHECK(mr);
	return mr;
}

/* With HOLD set, it waits for doctor --pid. */
static void *hold(void *unused)
{
	FILE *file = getenv("HOLD") ? fopen(getenv("HOLD"), "w") : NULL;

	if (file)
		fprintf(file, "%d\n", getpid()), fclose(file), pause();
	return unused;
}

static void must_fail(void *start, size_t length) { CHECK(!ibv_reg_mr(pd, start, length, WRITE)), hold(NULL); }

/* Each round frees its domains or closes its device, so later ones can get the same addresses. */
static void healthy(void)
{
	char *buffer = touched(6 * MIB, MADV_NOHUGEPAGE);

	CHECK(!ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, WRITE));
	for (int round = 0; round < 3; round++, buffer += 2 * MIB) {
		struct ibv_pd *one = domain_on(0), *other = ibv_alloc_pd(one->context);

		CHECK(!ibv_dereg_mr(reg(other, buffer + MIB, MIB, WRITE)) && !ibv_dealloc_pd(other));
		reg(one, buffer, MIB, WRITE), reg(ibv_alloc_pd(one->context), buffer, MIB, WRITE);
		ibv_close_device(one->context);
	}
}

static void on_both_devices(void)
{
	struct ibv_pd *second = domain_on(1);
	char *pool = touched(20 * MIB, MADV_NOHUGEPAGE);

	for (char *next = pool; next < pool + 20 * MIB; next += MIB) {
		struct ibv_mr *first = reg(pd, next, MIB, WRITE);

		CHECK(!ibv_dereg_mr(reg(second, next, MIB, WRITE)) && !ibv_dereg_mr(first));
	}
}

/* Its own work takes longer in each round, and takes a few page faults. */
static void slow_down(int is_remapped)
{
	char *pool = touched(2 * MIB, is_remapped ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);

	for (int round = 0; round < 8; round++) {
		touched(5 * PAGE, MADV_NOHUGEPAGE);
		if (is_remapped)
			madvise(pool, 2 * MIB, MADV_DONTNEED), memset(pool, 1, 2 * MIB);
		for (int at = 0; at < 128; at++) {
			for (volatile int work = 0; work < 500 << round; work++)
				;
			CHECK(!ibv_dereg_mr(reg(pd, pool + at * PAGE, PAGE, WRITE)));
		}
	}
}

static void forget_regions(void)
{
	for (int turn = 0; turn < 5; turn++) {
		char *buffer = map(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_POPULATE);

		reg(pd, buffer, 4 * MIB, WRITE), munmap(buffer, 4 * MIB);
	}
}

static void fork_with_part_of_a_page(void)
{
	struct ibv_mr *mr = reg(pd, touched(PAGE, MADV_NORMAL) + 64, 320, WRITE);

	if (!fork())
		_exit(0);
	CHECK(wait(NULL) > 0 && !ibv_dereg_mr(mr));
}

static void use_up_the_mappings(void)
{
	char *next = touched(8 * MIB, MADV_NOHUGEPAGE);

	while (ibv_reg_mr(pd, next, PAGE, WRITE))
		next += 2 * PAGE;
	hold(NULL);
}

static void *register_a_page(void *then)
{
	reg(pd, touched(PAGE, MADV_NORMAL), PAGE, WRITE);
	return then ? hold(NULL) : NULL;
}

/* One thread ends, and the other stays. */
static void on_two_threads(void)
{
	pthread_t thread;

	for (long stays = 0; stays < 2; stays++)
		CHECK(!pthread_create(&thread, NULL, register_a_page, (void *)stays) && !pthread_join(thread, NULL));
}

static void file(const char *name, size_t size, size_t length)
{
	int opened = open(name, O_RDWR | O_CREAT, 0600);

	CHECK(!posix_fallocate(opened, 0, size));
	must_fail(mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED, opened, 0), length);
}

static void pin_in_pieces(long pieces)
{
	char *pool = touched(pieces * 8 * MIB, MADV_NOHUGEPAGE);

	while (pieces--)
		reg(pd, pool + pieces * 8 * MIB, 8 * MIB, WRITE);
	hold(NULL);
}

static void borrow(char *start, size_t length) { CHECK(!ibv_dereg_mr(reg(pd, start, length, WRITE))); }
static void hoard(char *start) { reg(pd, start, PAGE, WRITE); }

static void through_one_helper(void)
{
	char *pool = touched(MIB, MADV_NOHUGEPAGE);

	for (int at = 0; at < 20; at += 2)
		borrow(pool + at * PAGE, PAGE), hoard(pool + (at + 1) * PAGE);
}

static void cold(int pages)
{
	char *start = touched(16 * MIB, pages);

	madvise(start, 16 * MIB, MADV_DONTNEED), borrow(start, 16 * MIB);
}

static void get_again(int is_allocated)
{
	mallopt(M_MMAP_THRESHOLD, PAGE * 32);
	for (int round = 0; round < 5; round++) {
		char *start = is_allocated ? malloc(MIB) : map(NULL, MIB, PROT_READ | PROT_WRITE, 0);

		borrow(start, MIB);
		is_allocated ? free(start) : (void)munmap(start, MIB);
	}
}

static void reopen_for_each_use(void)
{
	char *start = touched(MIB, MADV_NOHUGEPAGE);

	for (int round = 0; round < 5; round++)
		borrow(start, MIB), ibv_close_device(pd->context), pd = domain_on(0);
}

static void free_before_a_fork(void)
{
	char *start = aligned_alloc(PAGE, 8 * PAGE), *above = malloc(4 * PAGE);
	struct ibv_mr *mr = reg(pd, start, 8 * PAGE, WRITE);

	free(start);
	if (!fork())
		_exit(0);
	CHECK(above && wait(NULL) > 0 && !ibv_dereg_mr(mr));
}

/* Another library keeps some of its memory from forks. */
static void keep_from_forks(void)
{
	madvise(touched(16 * MIB, MADV_NOHUGEPAGE), 16 * MIB, MADV_DONTFORK);
	madvise(touched(PAGE, MADV_NOHUGEPAGE), PAGE, MADV_DONTFORK);
	reg(pd, touched(MIB, MADV_NOHUGEPAGE), MIB, WRITE), hold(NULL);
}

static void leave_a_hole(void)
{
	char *start = touched(32 * MIB, MADV_HUGEPAGE), *hole = start + 10 * MIB;

	madvise(hole, 2 * MIB, MADV_NOHUGEPAGE), madvise(hole, 2 * MIB, MADV_DONTNEED), memset(hole, 1, 2 * MIB);
	ibv_reg_mr(pd, start, 32 * MIB, WRITE);
}

#ifdef __x86_64__
static void inside_python(void) { reg(pd, touched(PAGE, MADV_NORMAL), PAGE, WRITE); }

/* As Python 3.12 with PYTHONPERFSUPPORT: a call through code that is made at run time, and named in a perf map. */
static void through_a_trampoline(void)
{
	static const unsigned char code[] = {0x48, 0x83, 0xec, 0x08, 0xff, 0xd7, 0x48, 0x83, 0xc4, 0x08, 0xc3};
	char name[64], *start = memcpy(map(NULL, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC, 0), code, sizeof(code));
	FILE *names;

	sprintf(name, "/tmp/perf-%d.map", getpid());
	CHECK(names = fopen(name, "w"));
	fprintf(names, "%lx %zx py::Cache.fill:/app/cache.py\n", (long)start, sizeof(code)), fclose(names);
	((void (*)(void (*)(void)))start)(inside_python);
	puts(name);
}
#endif

int main(int count, char **words)
{
#define IS(name) (!strcmp(words[1], name))
	if (getenv("FORK_INIT"))
		CHECK(!ibv_fork_init());
	CHECK(pd = domain_on(0));
	if (IS("healthy"))
		healthy();
	else if (IS("both-devices"))
		on_both_devices();
	else if (IS("slow-down") || IS("remapped-pool"))
		slow_down(IS("remapped-pool"));
	else if (IS("forgotten"))
		forget_regions();
	else if (IS("part-of-a-page"))
		fork_with_part_of_a_page();
	else if (IS("read-only"))
		CHECK(!ibv_dereg_mr(reg(pd, map(NULL, MIB, PROT_READ, 0), MIB, WRITE | IBV_ACCESS_ON_DEMAND)));
	else if (IS("mappings"))
		use_up_the_mappings();
	else if (IS("threads"))
		on_two_threads();
	else if (IS("hugetlb"))
		must_fail(map(NULL, 4 * MIB, PROT_READ | PROT_WRITE, MAP_HUGETLB | (count > 2 ? MAP_NORESERVE : 0)), 4 * MIB);
	else if (IS("file") || IS("short-file"))
		file(words[2], 2 * PAGE, IS("file") ? 2 * PAGE : 3 * PAGE);
	else if (IS("pieces"))
		pin_in_pieces(atol(words[2]));
	else if (IS("huge"))
		CHECK(!ibv_dereg_mr(reg(pd, touched(8 * MIB, MADV_HUGEPAGE), 8 * MIB, WRITE)));
	else if (IS("gpu"))
		reg(pd, map(NULL, 8 * MIB, PROT_NONE, 0), 8 * MIB, WRITE), reg(pd, touched(MIB, MADV_NOHUGEPAGE), MIB, WRITE);
	else if (IS("helper"))
		through_one_helper();
	else if (IS("cold-base") || IS("cold-huge"))
		cold(IS("cold-base") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
	else if (IS("mapped-again") || IS("allocated-again"))
		get_again(IS("allocated-again"));
	else if (IS("guard-page"))
		must_fail(map(NULL, PAGE, PROT_NONE, 0), PAGE);
	else if (IS("reopened"))
		reopen_for_each_use();
	else if (IS("freed-before-a-fork"))
		free_before_a_fork();
	else if (IS("kept-from-forks"))
		keep_from_forks();
	else if (IS("hole"))
		leave_a_hole();
	else if (IS("segment"))
		borrow(mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), 8 * MIB);
#ifdef __x86_64__
	else if (IS("python"))
		through_a_trampoline();
#endif
	else
		return 2;
	return 0;
}
