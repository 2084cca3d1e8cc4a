// Queries on teams, the pool of contexts, and global exit.
#include "common.hpp"

// As in contexts.rs.
struct Shared {
  uint64_t zero;
  uint64_t lock;
  uint64_t under_lock;
  uint64_t visits;
  uint64_t sender;
};

// Groups outnumber the contexts. Each uses the one that it gets on the team's next member.
template <class Group>
ROCSHMEM_INLINE void take_turns(Verdict* verdict, const Team<>& team, Shared* shared,
                                uint32_t* holders, uint32_t pool_size, uint32_t rounds) {
  const Context<> world = team_world(team);
  for (uint32_t round = 0; round < rounds; ++round) {
    Context<> context;
    while (!create_context<Group>(team, &context)) {
      if (Group::any(test(world, &shared->zero, Cmp::Ne, 0))) return;
    }
    const uint32_t id = context.data.id;
    CHECK_EQUAL(Group::first(id), id);
    CHECK(id >= 1 && id <= pool_size);
    CHECK_EQUAL(context.my_pe(), team.my_pe());
    CHECK_EQUAL(context.n_pes(), team.n_pes());
    if (Group::rank() == 0) {
      uint32_t* holder = holders + (id - 1) % pool_size;
      CHECK_EQUAL(vendor::compare_swap(holder, 0U, 1U), 0);
      p(context, &shared->sender, uint64_t{1} + world.my_pe(), ring(context, 1));
      atomic_inc(context, &shared->visits, ring(context, 1));
      if (set_lock(context, &shared->lock)) {
        const uint64_t before = g(world, &shared->under_lock, 0);
        CHECK(!test(world, &shared->zero, Cmp::Ne, 0));
        p(world, &shared->under_lock, before + 1, 0);
        quiet(world);
        clear_lock(context, &shared->lock);
      }
      vendor::store(holder, 0U);
    }
    destroy_context<Group>(context);
  }
}

extern "C" {

// Members from -1 to `most` are translated.
__global__ void describe(TEST_PARAMETERS, const Team<> team, const Team<> other, int most,
                         int* answers) {
  const Team<> world = team_world(team);
  *answers++ = team.is_valid() ? 1 : 0;
  *answers++ = team.my_pe();
  *answers++ = team.n_pes();
  *answers++ = world.my_pe();
  *answers++ = world.n_pes();
  for (int pe = -1; pe <= most; ++pe) {
    *answers++ = translate_pe(team, pe, ctx);
    *answers++ = translate_pe(ctx, pe, team);
    *answers++ = translate_pe(team, pe, other);
  }
}

// Takes every context, notes their numbers, and gives them back.
__global__ void drain_pool(TEST_PARAMETERS, uint32_t* ids, uint32_t pool_size) {
  Context<> context = ctx;
  for (uint32_t i = 0; i < pool_size; ++i) {
    CHECK(create_context<Thread>(ctx, &context));
    ids[i] = context.data.id;
  }
  CHECK(create_context<Thread>(ctx, &context).outcome == Outcome::NoContext);
  CHECK(!context.is_valid());
  CHECK_EQUAL(team_world(context).n_pes(), ctx.n_pes());
  destroy_context<Thread>(context);
  context = ctx;
  for (uint32_t i = 0; i < pool_size; ++i) {
    context.data.id = ids[i];
    destroy_context<Thread>(context);
  }
}

__global__ void share_pool(TEST_PARAMETERS, Scope scope, const Team<> team, Shared* shared,
                           uint32_t* holders, uint32_t pool_size, uint32_t rounds) {
  AT_SCOPE(scope, take_turns, verdict, team, shared, holders, pool_size, rounds);
}

__global__ void ask_a_dead_team_for_a_context(TEST_PARAMETERS, const Team<> team) {
  Context<> context;
  CHECK(create_context(team, &context).outcome == Outcome::InvalidTeam);
  CHECK(!context.is_valid());
}

__global__ void destroy_twice(TEST_PARAMETERS) {
  Context<> context;
  CHECK(create_context(ctx, &context));
  destroy_context(context);
  destroy_context(context);
}

// The other threads are in a wait that nothing else ends.
__global__ void end_the_job(const Context<> ctx, const uint64_t* zero, int status) {
  if (blockIdx.x == 0 && Block::rank() == 0) global_exit(ctx, status);
  if (blockIdx.x != 0) wait_until(ctx, zero, Cmp::Ne, 0);
}

}  // extern "C"
