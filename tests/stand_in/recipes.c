/* Runs each of the recipes in recipes.h, and fails unless it has mapped and registered all of its buffer. */
#define _GNU_SOURCE
#include <assert.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <linux/mman.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxSetCurrent(void *);
int cuMemHostRegister_v2(void *, size_t, unsigned);

static size_t registered;
static size_t size = 8 << 20, page_size = 4096;
static const char *folder = "/dev/shm";
struct ibv_mr *mr, *mrs[4];

#undef ibv_reg_mr
#define ibv_reg_mr(pd, start, length, access) (registered += (length), ibv_reg_mr(pd, start, length, access))
#define cuMemHostRegister(start, length, flags) (registered += cuMemHostRegister_v2(start, length, flags) ? 0 : (length))
/* A recipe for attaching finds a file that another process has made. */
#define BEGIN fd = memfd_create("filled", 0), registered = 0, assert(!ftruncate(fd, size));
#define END assert(p != MAP_FAILED && registered == size);

int main(void)
{
	int count, fd, access = IBV_ACCESS_LOCAL_WRITE;
	struct ibv_pd *pd = ibv_alloc_pd(ibv_open_device(*ibv_get_device_list(&count)));
	void *context;
	char *p;

	assert(!cuInit(0) && !cuDevicePrimaryCtxRetain(&context, 0) && !cuCtxSetCurrent(context));
#include "recipes.h"
	return 0;
}
