/* Programs in which a call does not return. The first argument names one. It waits for the file that the second names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MIB (1L << 20)
#define IS(name) (!strcmp(trouble, name))

static const char *trouble = "";
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static struct ibv_pd *pd;

static char *fresh(size_t length) { return mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

static void wake(int signal) {}

/* Fork protection calls this hook. */
int madvise(void *start, size_t length, int advice)
{
	int ends[2];

	if (IS("lock"))
		pthread_mutex_lock(&table_lock);
	if (IS("pipe") && advice == MADV_DOFORK && !pipe(ends) && read(ends[0], ends, 1))
		return -1;
	if (IS("slow") && advice == MADV_DONTFORK)
		pause();
	if (IS("stop"))
		raise(SIGSTOP);
	for (volatile int spins = IS("spin"); spins;)
		;
	return syscall(SYS_madvise, start, length, advice);
}

__attribute__((noinline)) static struct ibv_mr *publish(char *start, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, start, length, IBV_ACCESS_REMOTE_READ);

	if (!mr)
		perror("ibv_reg_mr");
	return mr;
}

__attribute__((noinline)) static void *withdraw(void *mr) { return (void *)(long)ibv_dereg_mr(mr); }

/* Nobody ever supplies these pages. */
static char *missing(size_t length)
{
	char *start = fresh(length);
	int faults = syscall(SYS_userfaultfd, 0);

	ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API});
	ioctl(faults, UFFDIO_REGISTER, &(struct uffdio_register){{(size_t)start, length}, UFFDIO_REGISTER_MODE_MISSING});
	return start;
}

int main(int count, char **words)
{
	char ready[200];
	pthread_t thread;

	ibv_fork_init();
	pd = ibv_alloc_pd(ibv_open_device(ibv_get_device_list(NULL)[0]));
	snprintf(ready, sizeof(ready), "%s.ready", words[count - 1]);
	close(creat(ready, 0666));
	while (count > 2 && access(words[2], F_OK))
		usleep(50000);
	trouble = words[1];
	signal(SIGUSR1, wake);
	pthread_mutex_lock(&table_lock);
	if (IS("fault"))
		publish(missing(8 * MIB), 8 * MIB);
	else if (IS("pipe") && !pthread_create(&thread, NULL, withdraw, publish(fresh(MIB), MIB)))
		pthread_join(thread, NULL);
	else if (IS("busy"))
		for (char *page = fresh(4096);;)
			withdraw(publish(page, 4096)), usleep(1000);
	else
		publish(fresh(MIB), MIB);
	return 1;
}
