// Compares the entries that the device library writes with those that mlx5dv.h's own structs and
// setters make, byte for byte, and reads completions that were made the same way.
#include <infiniband/mlx5dv.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <rocshmem/net/work.hpp>
#include <vector>

namespace {

namespace net = rocshmem::net;
namespace shared = rocshmem::abi;
using net::Verb;

static_assert(sizeof(shared::Wqe) == MLX5_SEND_WQE_BB);
static_assert(sizeof(shared::Cqe) == sizeof(mlx5_cqe64));
static_assert(shared::COMPLETION_OK == MLX5_CQE_REQ);
static_assert(shared::COMPLETION_ERROR == MLX5_CQE_REQ_ERR);
static_assert(shared::COMPLETION_INVALID == MLX5_CQE_INVALID);
static_assert(shared::SYNDROME_FLUSHED == MLX5_CQE_SYNDROME_WR_FLUSH_ERR);
static_assert(shared::SYNDROME_RETRIES_EXCEEDED == MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR);

// mlx5dv.h lacks it. It is Linux's MLX5_FENCE_MODE_STRONG_ORDERING.
constexpr uint8_t STRONG_ORDER = 3 << 5;

// No two values, and no two bytes of one, are equal.
constexpr uint32_t DEPTH = 8;
constexpr uint32_t NUMBER = 0xa1b2c3;
constexpr uint64_t OFFSET = 0x1'2345'6788;
constexpr uint64_t OPERAND = 0x0102'0304'0506'0708;
constexpr uint64_t COMPARE = 0xf1e2'd3c4'b5a6'9788;
constexpr uint32_t PES = 3;
constexpr uint32_t PEER = 1;
// The heap, the bounce region and a registered buffer.
constexpr std::array<shared::LocalRegion, 3> LOCAL{
    {{0x1000'0000'0000, 4 * OFFSET, 0x7f11'2233'4400, 0x11121314, 0},
     {0x2000'0000'0000, 4 * OFFSET, 0x7e55'6677'8800, 0x21222324, 0},
     {0x3000'0000'0001, 4 * OFFSET, 0x7d99'aabb'cc01, 0x31323334, 1}}};
constexpr uint64_t REMOTE_BASE = 0x6c12'3456'7800;
constexpr uint32_t RKEY = 0x41424344;

struct Table {
  shared::Network network;
  std::array<shared::LocalRegion, LOCAL.size()> regions = LOCAL;
};

int compared = 0;
int failures = 0;

void check(bool holds, const char* what) {
  ++compared;
  if (!holds && failures++ < 10) std::printf("wrong: %s\n", what);
}

// An entry as libmlx5 would build it.
class Expected {
 public:
  explicit Expected(uint8_t opcode) : opcode_(opcode) {}

  Expected& remote() {
    return append(mlx5_wqe_raddr_seg{htobe64(REMOTE_BASE + OFFSET), htobe32(RKEY), 0});
  }
  Expected& data(uint32_t region, uint64_t offset, uint32_t bytes) {
    mlx5_wqe_data_seg segment{};
    mlx5dv_set_data_seg(&segment, bytes, LOCAL[region].lkey, LOCAL[region].base + offset);
    return append(segment);
  }
  Expected& atomic(uint64_t swap_or_add, uint64_t compare) {
    return append(mlx5_wqe_atomic_seg{htobe64(swap_or_add), htobe64(compare)});
  }
  Expected& inline_data(const void* payload, uint32_t bytes) {
    append(mlx5_wqe_inl_data_seg{htobe32(bytes | MLX5_INLINE_SEG)});
    std::memcpy(bytes_.data() + size_, payload, bytes);
    size_ += bytes;
    return *this;
  }

  // The padding after inline data is not compared: the NIC ignores it.
  bool matches(const void* entry, uint32_t index, uint8_t flags) const {
    mlx5_wqe_ctrl_seg control{};
    mlx5dv_set_ctrl_seg(&control, index, opcode_, 0, NUMBER, flags, (size_ + 15) / 16, 0, 0);
    auto whole = bytes_;
    std::memcpy(whole.data(), &control, sizeof control);
    return std::memcmp(whole.data(), entry, size_) == 0;
  }

 private:
  template <class Segment>
  Expected& append(const Segment& segment) {
    std::memcpy(bytes_.data() + size_, &segment, sizeof segment);
    size_ += sizeof segment;
    return *this;
  }

  uint8_t opcode_;
  std::array<char, MLX5_SEND_WQE_BB> bytes_{};
  size_t size_ = sizeof(mlx5_wqe_ctrl_seg);
};

// Has the library write `work` at indices around each wrap, with each pair of flags. A direct queue
// must find the heap's keys in the pieces at OFFSET, which is remote, and at twice that.
void compare_on(bool is_direct, const char* what, Verb verb, net::Work work,
                const Expected& expected) {
  std::array<shared::Wqe, DEPTH> ring{};
  Table table{};
  shared::SendQueue queue{};
  queue.entries = reinterpret_cast<uint64_t>(ring.data());
  queue.depth = DEPTH;
  queue.number = NUMBER;
  queue.peer = PEER;
  queue.to_remote = REMOTE_BASE - LOCAL[shared::REGION_HEAP].address;
  queue.rkey = is_direct ? 0 : RKEY;
  std::vector<uint16_t> pieces(4 * OFFSET / shared::PIECE_ALIGNMENT);
  std::array<std::array<uint32_t, PES + 1>, shared::MOST_PIECES + 1> keys{};
  if (is_direct) {
    keys[pieces[OFFSET / shared::PIECE_ALIGNMENT] = shared::MOST_PIECES][PEER] = RKEY;
    std::swap(keys[pieces[2 * OFFSET / shared::PIECE_ALIGNMENT] = 1][PES], table.regions[0].lkey);
    table.network.piece_numbers = reinterpret_cast<uint64_t>(pieces.data());
    table.network.piece_keys = reinterpret_cast<uint64_t>(keys.data());
    table.network.n_pes = PES;
  }
  const uint32_t region = work.region();
  for (const uint32_t index : {0U, 7U, 8U, 0x1234U, 0xffffU, 0x10000U, 0xffffffffU}) {
    for (const bool fenced : {false, true}) {
      for (const bool signalled : {false, true}) {
        std::memset(static_cast<void*>(ring.data()), 0xee, sizeof ring);
        work.code =
            net::code_of(verb, fenced, 0, region) | (signalled ? shared::WQE_SIGNALLED << 8 : 0);
        net::WqeWriter(&table.network, &queue).write(index, work);
        const int flags = (fenced ? STRONG_ORDER : 0) | (signalled ? MLX5_WQE_CTRL_CQ_UPDATE : 0);
        check(expected.matches(&ring[index % DEPTH], index, flags), what);
      }
    }
  }
}

void compare(const char* what, Verb verb, const net::Work& work, const Expected& expected) {
  compare_on(false, what, verb, work, expected);
  compare_on(true, what, verb, work, expected);
}

void find_regions() {
  Table table{};
  table.network.region_count = LOCAL.size();
  const auto finds = [&](uint64_t address, uint64_t bytes, uint32_t region) {
    check(net::region_of(&table.network, address, bytes) == region, "a range's region");
  };
  for (const uint32_t region : {shared::REGION_HEAP, shared::FIRST_BUFFER_REGION}) {
    const shared::LocalRegion& own = LOCAL[region];
    finds(own.address, own.bytes, region);
    finds(own.address + own.bytes - 1, 1, region);
    finds(own.address - 1, 2, net::NO_REGION);
    finds(own.address + 1, own.bytes, net::NO_REGION);
  }
  table.regions.back().version = 0;
  finds(LOCAL.back().address, 1, net::NO_REGION);
}

void compare_entries() {
  const uint64_t remote = LOCAL[shared::REGION_HEAP].address + OFFSET;
  const auto write = [&] { return Expected(MLX5_OPCODE_RDMA_WRITE).remote(); };
  std::array<uint8_t, shared::INLINE_BYTES> payload{};
  std::iota(payload.begin(), payload.end(), 0x81);
  const std::array<uint64_t, 2> value{OPERAND, COMPARE};
  compare("an empty write", Verb::WriteValue, {0, 0, remote, 0, 0}, write());
  for (uint32_t bytes = 1; bytes <= payload.size(); ++bytes) {
    compare("an inline write", Verb::WriteInline,
            {0, bytes, remote, reinterpret_cast<uint64_t>(payload.data()), 0},
            write().inline_data(payload.data(), bytes));
    if (bytes > sizeof value) continue;
    compare("a write of a value", Verb::WriteValue, {0, bytes, remote, OPERAND, COMPARE},
            write().inline_data(value.data(), bytes));
  }
  for (uint32_t local = 0; local < LOCAL.size(); ++local) {
    for (const uint32_t bytes : {1U, 0x1020304U, uint32_t{shared::LARGEST_TRANSFER}}) {
      const net::Work work{net::code_of(Verb::Write, false, 0, local), bytes, remote,
                           LOCAL[local].address + 2 * OFFSET, 0};
      compare("a write", Verb::Write, work, write().data(local, 2 * OFFSET, bytes));
      compare("a read", Verb::Read, work,
              Expected(MLX5_OPCODE_RDMA_READ).remote().data(local, 2 * OFFSET, bytes));
    }
  }
  constexpr uint32_t RESULT = 0x12340;
  const auto atomic = [&](uint8_t opcode, uint64_t compared_with) {
    return Expected(opcode)
        .remote()
        .atomic(OPERAND, compared_with)
        .data(shared::REGION_BOUNCE, RESULT, 8);
  };
  compare("a fetch-and-add", Verb::FetchAdd, {0, RESULT, remote, OPERAND, 0},
          atomic(MLX5_OPCODE_ATOMIC_FA, 0));
  compare("a compare-and-swap", Verb::CompareSwap, {0, RESULT, remote, OPERAND, COMPARE},
          atomic(MLX5_OPCODE_ATOMIC_CS, COMPARE));
}

void check_signals() {
  Table table{};
  shared::SendQueue queue{};
  const auto flags_of = [&](shared::AtomicOp op) {
    const uint32_t code = net::code_of(Verb::WriteValue, false, static_cast<uint32_t>(op));
    return net::WqeWriter(&table.network, &queue).signal_of({code, 0, 0, 0, 0}).flags();
  };
  check(flags_of(shared::AtomicOp::Add) == 0, "a signal's add has no fence");
  check(flags_of(shared::AtomicOp::Set) == STRONG_ORDER, "a signal's set has one");
}

void read_completion(uint8_t opcode, uint8_t owner, uint16_t index) {
  mlx5_err_cqe written;
  std::memset(&written, 0xee, sizeof written);
  written.syndrome = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR;
  written.wqe_counter = htobe16(index);
  written.op_own = opcode << 4 | owner;
  shared::Cqe completion{};
  std::memcpy(&completion, &written, sizeof completion);

  const net::mlx5::CqeStatus status{completion.index_opcode_owner};
  check(status.opcode() == opcode, "a completion's opcode");
  check((net::mlx5::swapped(completion.syndrome) & 0xff) == written.syndrome, "a syndrome");
  check(status.entries_after(0x30000U + index - 4) == 5, "the entries that are complete");
  for (uint32_t consumed = 0; consumed < 4 * DEPTH; ++consumed) {
    const bool is_new = opcode != MLX5_CQE_INVALID && owner == consumed / DEPTH % 2;
    check(status.is_new(consumed, DEPTH) == is_new, "a completion's owner");
  }
}

}  // namespace

int main() {
  compare("a no-op", Verb::Nop, {}, Expected(MLX5_OPCODE_NOP));
  compare_entries();
  find_regions();
  check_signals();
  for (const uint8_t opcode : {MLX5_CQE_REQ, MLX5_CQE_REQ_ERR, MLX5_CQE_INVALID}) {
    for (const uint16_t index : {0, 3, 0x1234, 0xffff}) {
      read_completion(opcode, 0, index);
      read_completion(opcode, 1, index);
    }
  }
  check(net::mlx5::doorbell_record(0x12345678) == htobe32(0x5678), "a doorbell record");
  check(net::mlx5::completion_record(0x12345678) == htobe32(0x345678), "a completion record");
  std::printf("%d comparisons, %d wrong\n", compared, failures);
  return failures == 0 ? 0 : 1;
}
