/* C names for the declarations that have none in the library's header. */
#include <infiniband/verbs.h>

#define WR (((struct ibv_send_wr *)0)->wr)
typedef __typeof__(WR) wr_target;
typedef __typeof__(WR.rdma) wr_rdma;
typedef __typeof__(WR.atomic) wr_atomic;
typedef __typeof__(WR.ud) wr_ud;
typedef __typeof__(((struct ibv_context_ops *)0)->poll_cq) PollCq;
typedef __typeof__(((struct ibv_context_ops *)0)->post_send) PostSend;

/* The header hides these two exported functions behind macros. */
#undef ibv_query_port
#undef ibv_reg_mr

#define FUNCTION(name) __typeof__(&name) name;
struct Functions {
    FUNCTION(ibv_get_device_list)
    FUNCTION(ibv_free_device_list)
    FUNCTION(ibv_open_device)
    FUNCTION(ibv_close_device)
    FUNCTION(ibv_query_device)
    FUNCTION(ibv_query_port)
    FUNCTION(_ibv_query_gid_ex)
    FUNCTION(ibv_is_fork_initialized)
    FUNCTION(ibv_fork_init)
    FUNCTION(ibv_alloc_pd)
    FUNCTION(ibv_dealloc_pd)
    FUNCTION(ibv_reg_mr)
    FUNCTION(ibv_dereg_mr)
    FUNCTION(ibv_create_comp_channel)
    FUNCTION(ibv_destroy_comp_channel)
    FUNCTION(ibv_create_cq)
    FUNCTION(ibv_destroy_cq)
    FUNCTION(ibv_get_cq_event)
    FUNCTION(ibv_ack_cq_events)
    FUNCTION(ibv_create_srq)
    FUNCTION(ibv_destroy_srq)
    FUNCTION(ibv_create_qp)
    FUNCTION(ibv_modify_qp)
    FUNCTION(ibv_destroy_qp)
    FUNCTION(ibv_create_ah)
    FUNCTION(ibv_destroy_ah)
};
