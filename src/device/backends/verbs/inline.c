/* Verbs that <infiniband/verbs.h> defines as static inline, which bindgen cannot reach. */
#include <infiniband/verbs.h>
#include <stdbool.h>

int mrbench_query_odp(struct ibv_context *context, uint64_t *general, uint32_t *rc)
{
	struct ibv_device_attr_ex attr = {0};
	int error = ibv_query_device_ex(context, NULL, &attr);

	*general = attr.odp_caps.general_caps;
	*rc = attr.odp_caps.per_transport_caps.rc_odp_caps;
	return error;
}

int mrbench_prefetch(struct ibv_mr *mr, uint64_t address, uint32_t length)
{
	struct ibv_sge piece = {.addr = address, .length = length, .lkey = mr->lkey};

	return ibv_advise_mr(mr->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
			     IBV_ADVISE_MR_FLAG_FLUSH, &piece, 1);
}

int mrbench_query_port(struct ibv_context *context, uint8_t port, uint32_t *state, uint32_t *mtu,
		       uint32_t *max_message, uint32_t *gids, uint16_t *lid, bool *needs_gid)
{
	struct ibv_port_attr attr = {0};
	int error = ibv_query_port(context, port, &attr);

	*state = attr.state;
	*mtu = attr.active_mtu;
	*max_message = attr.max_msg_sz;
	*gids = attr.gid_tbl_len;
	*lid = attr.lid;
	*needs_gid = attr.link_layer == IBV_LINK_LAYER_ETHERNET || (attr.flags & IBV_QPF_GRH_REQUIRED);
	return error;
}

int mrbench_post_send(struct ibv_qp *qp, uint64_t id, struct ibv_sge *data)
{
	struct ibv_send_wr *bad, request = {
		.wr_id = id, .sg_list = data, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED,
	};

	return ibv_post_send(qp, &request, &bad);
}

int mrbench_post_recv(struct ibv_qp *qp, uint64_t id, struct ibv_sge *room)
{
	struct ibv_recv_wr *bad, request = {.wr_id = id, .sg_list = room, .num_sge = 1};

	return ibv_post_recv(qp, &request, &bad);
}

int mrbench_poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *completions)
{
	return ibv_poll_cq(cq, most, completions);
}

int mrbench_arm_cq(struct ibv_cq *cq)
{
	return ibv_req_notify_cq(cq, 0);
}

struct ibv_mw *mrbench_alloc_mw(struct ibv_pd *pd, int type)
{
	return ibv_alloc_mw(pd, type);
}

int mrbench_dealloc_mw(struct ibv_mw *mw)
{
	return ibv_dealloc_mw(mw);
}

/* A window of type 1 has a verb of its own. For type 2, the caller makes the next key and stores it. */
int mrbench_bind_mw(struct ibv_qp *qp, uint64_t id, struct ibv_mw *mw, struct ibv_mr *mr, uint64_t address, uint64_t length)
{
	struct ibv_mw_bind_info range = {mr, address, length, IBV_ACCESS_REMOTE_WRITE};
	struct ibv_send_wr *bad;

	if (mw->type == IBV_MW_TYPE_1)
		return ibv_bind_mw(qp, mw, &(struct ibv_mw_bind){id, IBV_SEND_SIGNALED, range});
	struct ibv_send_wr request = {
		.wr_id = id, .opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED, .bind_mw = {mw, ibv_inc_rkey(mw->rkey), range},
	};
	int error = ibv_post_send(qp, &request, &bad);

	if (!error)
		mw->rkey = request.bind_mw.rkey;
	return error;
}

/* A window of type 1 is invalidated by binding it to nothing. */
int mrbench_invalidate_mw(struct ibv_qp *qp, uint64_t id, struct ibv_mw *mw, struct ibv_mr *mr)
{
	if (mw->type == IBV_MW_TYPE_1)
		return mrbench_bind_mw(qp, id, mw, mr, (uintptr_t)mr->addr, 0);
	struct ibv_send_wr *bad, request = {
		.wr_id = id, .opcode = IBV_WR_LOCAL_INV, .send_flags = IBV_SEND_SIGNALED, .invalidate_rkey = mw->rkey,
	};

	return ibv_post_send(qp, &request, &bad);
}

int mrbench_post_write(struct ibv_qp *qp, uint64_t id, struct ibv_sge *data, uint64_t address, uint32_t key)
{
	struct ibv_send_wr *bad, request = {
		.wr_id = id, .sg_list = data, .num_sge = 1, .opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED,
		.wr.rdma = {address, key},
	};

	return ibv_post_send(qp, &request, &bad);
}
