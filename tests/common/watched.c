/*
 * A program to watch: watched MODE [GATE]. With GATE it makes one region, writes GATE.ready, and goes on once the file
 * GATE exists. It links libibverbs, so that it can be built as a static program.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define PAGE 4096L
#define WRITE IBV_ACCESS_LOCAL_WRITE
#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, strerror(errno)), exit(99)))
#define OWN_FRAME __attribute__((noipa))

static struct ibv_pd *pd;
static pthread_barrier_t start;

/* mrbench looks at a process some time after its calls. It has done so once it has rewritten $METRICS twice. */
static void linger(void)
{
	struct stat last = {0}, now;

	for (int seen = 0; getenv("METRICS") && seen < 3; usleep(20000), last = now) {
		CHECK(!stat(getenv("METRICS"), &now));
		seen += now.st_ino != last.st_ino;
	}
}

static void open_device(int last)
{
	int count;
	struct ibv_device **list = ibv_get_device_list(&count);

	CHECK(list && count && (pd = ibv_alloc_pd(ibv_open_device(list[last ? count - 1 : 0]))));
}

static char *map(void *at, long pages, int flags)
{
	char *memory = mmap(at, pages * PAGE, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);

	CHECK(memory != MAP_FAILED);
	return memory;
}

OWN_FRAME static struct ibv_mr *keep(void *memory, long pages)
{
	struct ibv_mr *mr = (ibv_reg_mr)(pd, memory, pages * PAGE, WRITE);

	CHECK(mr);
	return mr;
}

OWN_FRAME static void *borrow(void *pages)
{
	CHECK(!ibv_dereg_mr(keep(map(NULL, (long)pages, MAP_PRIVATE), (long)pages)));
	return NULL;
}

OWN_FRAME static void fail(long pages, int rights, int access)
{
	char *memory = map(NULL, pages, MAP_PRIVATE);

	CHECK(!mprotect(memory, PAGE, rights) && !(ibv_reg_mr)(pd, memory, pages * PAGE, access));
}

/* Each call has a size of its own. */
OWN_FRAME static void mixed(void)
{
	pthread_t thread;

	borrow((void *)1);
	fail(2, PROT_READ, WRITE);
	fail(3, PROT_READ | PROT_WRITE, IBV_ACCESS_REMOTE_WRITE);
	CHECK(!pthread_create(&thread, NULL, borrow, (void *)4) && !pthread_join(thread, NULL));
	if (!fork()) {
		open_device(1);
		borrow((void *)5);
		keep(map(NULL, 6, MAP_PRIVATE), 6);
		linger();
		_exit(ibv_close_device(pd->context));
	}
	CHECK(wait(NULL) > 0 && keep(map(NULL, 7, MAP_PRIVATE), 7));
}

static void *with_the_others(void *unused)
{
	pthread_barrier_wait(&start);
	for (int call = 0; call < 3; call++)
		borrow((void *)256);
	return unused;
}

static void crowd(void)
{
	pthread_t threads[64];

	pthread_barrier_init(&start, NULL, 64);
	for (int at = 0; at < 64; at++)
		CHECK(!pthread_create(&threads[at], NULL, with_the_others, NULL));
	for (int at = 0; at < 64; at++)
		pthread_join(threads[at], NULL);
}

/* By their names, mrbench takes these for libfabric's and UCX's. */
OWN_FRAME static void fi_mr_regattr(void *memory, long pages) { CHECK((ibv_reg_mr)(pd, memory, pages * PAGE, WRITE)); }
OWN_FRAME static void ofi_intercept(void *memory, long pages) { CHECK(map(memory, pages, MAP_PRIVATE | MAP_FIXED)); }
OWN_FRAME static void ucs_intercept(void *memory, long pages) { CHECK(map(memory, pages, MAP_PRIVATE | MAP_FIXED)); }

/* The regions of under 10 pages lose their memory. The larger ones are not at fault. */
OWN_FRAME static void give_back(void)
{
	char *memory;

	sbrk(PAGE - (long)sbrk(0) % PAGE);
	CHECK(keep(memory = map(NULL, 1, MAP_PRIVATE), 1) && !munmap(memory, PAGE));
	CHECK(keep(memory = map(NULL, 2, MAP_PRIVATE), 2) && !madvise(memory + PAGE, PAGE, MADV_DONTNEED));
	CHECK(keep(memory = map(NULL, 3, MAP_PRIVATE), 3) && map(memory, 3, MAP_PRIVATE | MAP_FIXED));
	CHECK(keep(memory = map(NULL, 4, MAP_PRIVATE), 4) && mremap(memory, 4 * PAGE, PAGE, 0) == memory);
	CHECK(keep(sbrk(5 * PAGE), 5) && sbrk(-5 * PAGE));
	fi_mr_regattr(memory = map(NULL, 6, MAP_PRIVATE), 6), ucs_intercept(memory, 6);
	usleep(60000), ucs_intercept(memory, 6);

	fi_mr_regattr(memory = map(NULL, 10, MAP_PRIVATE), 10), ofi_intercept(memory, 10), ofi_intercept(memory, 10);
	CHECK(!ibv_dereg_mr(keep(memory = map(NULL, 12, MAP_PRIVATE), 12)) && !munmap(memory, 12 * PAGE));
	CHECK(keep(memory = map(NULL, 13, MAP_SHARED), 13) && !madvise(memory, PAGE, MADV_DONTNEED));
	CHECK(keep(memory = map(NULL, 15, MAP_PRIVATE), 14) && !munmap(memory + 14 * PAGE, PAGE));
	fi_mr_regattr(memory = map(NULL, 11, MAP_PRIVATE), 11);
	CHECK(!madvise(memory + PAGE, PAGE, MADV_DONTFORK) && !munmap(memory, 11 * PAGE));
}

/* The fault on the page waits for an answer that never comes. */
OWN_FRAME static void stall(void)
{
	struct uffdio_register range = {{(long)map(NULL, 8, MAP_PRIVATE), 8 * PAGE}, UFFDIO_REGISTER_MODE_MISSING};
	int faults = syscall(SYS_userfaultfd, 0);

	CHECK(!ioctl(faults, UFFDIO_API, &(struct uffdio_api){UFFD_API}) && !ioctl(faults, UFFDIO_REGISTER, &range));
	close(creat("/run/stalls", 0666));
	keep((void *)range.range.start, 8);
}

static void hold(long length)
{
	void *memory = mmap(NULL, length, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	CHECK((ibv_reg_mr)(pd, memory, length, 0));
	linger();
	close(creat("/run/holds", 0666));
	pause();
}

static void wait_for(const char *file)
{
	while (access(file, F_OK))
		usleep(20000);
}

int main(int count, char **words)
{
	struct ibv_mr *earlier = NULL;
	static char page[PAGE];
	char name[99];

	open_device(0);
	if (count > 2) {
		earlier = keep(map(NULL, 16, MAP_PRIVATE), 16);
		snprintf(name, sizeof name, "%s.ready", words[2]);
		close(creat(name, 0666));
		wait_for(words[2]);
	}
	if (!strcmp(words[1], "mixed"))
		mixed();
	else if (!strcmp(words[1], "crowd"))
		crowd();
	else if (!strcmp(words[1], "rename"))
		borrow((void *)1), linger(), CHECK(!prctl(PR_SET_NAME, "renamed")), hold(PAGE);
	else if (!strcmp(words[1], "large"))
		hold(4L << 30);
	else if (!strcmp(words[1], "stall"))
		stall();
	else if (!strcmp(words[1], "give-back"))
		give_back();
	else
		for (long call = atol(words[1]); call > 0; call--)
			CHECK(!ibv_dereg_mr(keep(page, 1)));
	CHECK(!earlier || !ibv_dereg_mr(earlier));
	linger();
	raise(SIGKILL);
}
