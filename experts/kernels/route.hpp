// What normal dispatch and combine share. Chunks of tokens pass through the slots one after
// another, so any number fits. A member's rows are in the order of their sources, and then of the
// tokens there.
//
//   a route     the `places` and the `summary` of plan.hpp, and each row's origin
//   an origin   the row's token, and its seat: how many members before this one got that token from
//               another
#pragma once

#include "rows.hpp"

namespace rocshmem::experts {

// The arrays of some rows. Those that a call lacks are null.
struct Rows {
  char* values;
  u32* scales;
  int64_t* choices;
  u32* weights;
};

ROCSHMEM_INLINE u32 origin_of(u32 token, u32 seat) { return token * MOST_MEMBERS + seat; }
ROCSHMEM_INLINE u32 token_of(u32 origin) { return origin / MOST_MEMBERS; }
ROCSHMEM_INLINE u32 seat_of(u32 origin) { return origin % MOST_MEMBERS; }

// A channel's messages, each for `count` tokens.
struct Chunks {
  u32 messages;
  u32 count;

  ROCSHMEM_INLINE u32 first(u32 message) const {
    return (message * gridDim.x + blockIdx.x) * count;
  }
};

struct Route {
  Channel& channel;
  const Terms& terms;
  const Packing& packing;
  u32 tokens;
  // Those that there is room for, in a dispatch's output or a combine's input.
  u32 rows;
  const u32* places;
  const u32* summary;
  u32* origins;

  ROCSHMEM_INLINE u32 start(u32 pe) const { return summary[SUMMARY_HEAD + pe]; }
  ROCSHMEM_INLINE u32 place(u32 token, u32 pe) const {
    return token < tokens ? places[size_t{token} * channel.size() + pe] : NONE;
  }
  // The row for that place among a member's, or NONE.
  ROCSHMEM_INLINE u32 row_at(u32 source, u32 place) const {
    const u32 row = start(source) + place;
    return place != NONE && row < rows ? row : NONE;
  }

  // Makes the route one of the call's terms. False if the job has failed.
  ROCSHMEM_INLINE bool follow() const {
    channel.follow(summary[0]);
    if (start(channel.size()) <= rows) return true;
    fail_job(channel.team, "the dispatch brings {} rows, but the call has room for {}",
             start(channel.size()), rows);
    return false;
  }

  ROCSHMEM_INLINE Chunks chunks() const {
    const u32 most = packing.chunk_tokens;
    // Even without tokens the members compare their calls.
    const u32 each = max((summary[1] + gridDim.x - 1) / gridDim.x, 1U);
    const u32 messages = (each + most - 1) / most;
    return {messages, least((each + messages - 1) / messages, most)};
  }
};

}  // namespace rocshmem::experts
