// The exact top k of `base + steps . thin` among counted rows, and counts over the lists. portable.py defines the results.
//
// A list guesses a threshold from a sample of rows, keeps the rows above it in one pass, and sorts those. If they fall
// short of k, it is made again with no guess. So a guess decides the speed, and never the result.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace wring {

using Size = int64_t;
constexpr Size kBlock = 64;          // rows whose comparisons fill one word
constexpr Size kTile = 8 * kBlock;   // rows whose thin products stay in the first cache

// ---- Sorting. An entry has its key in the high word and its row in the low one, so ties go to the lower row.

// Keys sort upwards as the floats with these bits sort downwards. It is its own inverse.
inline uint32_t flipped(uint32_t bits) { return bits ^ (((bits >> 31) - 1) >> 1); }

inline uint64_t entry_of(float score, Size row) {
  uint32_t bits;
  score += 0.0f;  // -0 ties with 0
  std::memcpy(&bits, &score, sizeof bits);
  return uint64_t{flipped(bits)} << 32 | uint32_t(row);
}

inline float score_of(uint64_t entry) {
  const uint32_t bits = flipped(uint32_t(entry >> 32));
  float score;
  std::memcpy(&score, &bits, sizeof score);
  return score;
}

// Two radix passes over the keys' leading bits leave only short runs out of order.
inline void sort_entries(uint64_t* entries, uint64_t* scratch, Size size) {
  if (size < 32) return std::sort(entries, entries + size);
  uint32_t least = UINT32_MAX, most = 0;
  for (Size i = 0; i < size; i++) {
    least = std::min(least, uint32_t(entries[i] >> 32));
    most = std::max(most, uint32_t(entries[i] >> 32));
  }
  const int bits = std::min(11, (71 - __builtin_clzll(size)) / 2), buckets = 1 << bits;
  const int shift = std::max(0, 32 - __builtin_clz((most - least) | 1) - 2 * bits);
  const auto digits = [=](uint64_t entry) { return (uint32_t(entry >> 32) - least) >> shift; };
  uint32_t low[2048], high[2048];
  std::fill_n(low, buckets, 0);
  std::fill_n(high, buckets, 0);
  for (Size i = 0; i < size; i++) {
    low[digits(entries[i]) & (buckets - 1)]++;
    high[digits(entries[i]) >> bits]++;
  }
  for (uint32_t bucket = 0, low_sum = 0, high_sum = 0; bucket < uint32_t(buckets); bucket++) {
    const uint32_t low_count = low[bucket], high_count = high[bucket];
    low[bucket] = low_sum, high[bucket] = high_sum;
    low_sum += low_count, high_sum += high_count;
  }
  for (Size i = 0; i < size; i++) scratch[low[digits(entries[i]) & (buckets - 1)]++] = entries[i];
  for (Size i = 0; i < size; i++) entries[high[digits(scratch[i]) >> bits]++] = scratch[i];
  for (Size i = 1; i < size; i++) {
    if (entries[i - 1] <= entries[i]) continue;
    Size first = i - 1, last = i + 1;
    while (first > 0 && digits(entries[first - 1]) == digits(entries[i])) first--;
    while (last < size && digits(entries[last]) == digits(entries[i])) last++;
    std::sort(entries + first, entries + last);
    i = last - 1;
  }
}

// ---- Instruction sets. `above` gives a bit for each of a block's scores that is over the threshold.

struct Plain {
  typedef float Vector __attribute__((vector_size(16), aligned(4), may_alias));
  static uint64_t above(const float* scores, float threshold) {
    uint64_t bits = 0;
    for (int i = 0; i < kBlock; i++) bits |= uint64_t{scores[i] > threshold} << i;
    return bits;
  }
};

#if defined(__x86_64__)
#define WRING_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt")))
#define WRING_AVX512 __attribute__((target("avx512f,avx2,fma,bmi,bmi2,popcnt")))

struct Avx2 {
  typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));
  WRING_AVX2 static uint64_t above(const float* scores, float threshold) {
    uint64_t bits = 0;
    for (int i = 0; i < kBlock; i += 32) {
      __m256i over[4];
      for (int v = 0; v < 4; v++) {
        over[v] = __m256i(_mm256_cmp_ps(_mm256_loadu_ps(scores + i + 8 * v), _mm256_set1_ps(threshold), _CMP_GT_OQ));
      }
      // Packing works within each half of a register, so the bytes are then put back in order.
      const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(over[0], over[1]), _mm256_packs_epi32(over[2], over[3]));
      const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
      bits |= uint64_t{uint32_t(_mm256_movemask_epi8(ordered))} << i;
    }
    return bits;
  }
};

struct Avx512 {
  typedef float Vector __attribute__((vector_size(64), aligned(4), may_alias));
  WRING_AVX512 static uint64_t above(const float* scores, float threshold) {
    uint64_t bits = 0;
    for (int i = 0; i < kBlock; i += 16) {
      bits |= uint64_t{_mm512_cmp_ps_mask(_mm512_loadu_ps(scores + i), _mm512_set1_ps(threshold), _CMP_GT_OQ)} << i;
    }
    return bits;
  }
};
#endif

// ---- The top k.

// List c of replicate b scores a row by base[b, c % queries, row] + steps[b, c] . thin[b, :, row]. A stride of 0 shares
// an array between the replicates.
struct Job {
  const float *base, *thin, *steps;
  const uint8_t* counts;
  float* top_scores;
  int32_t* top_rows;
  Size replicates, queries, lists, rank, rows, k, base_stride, counts_stride;

  const float* base_of(Size b, Size c) const { return base + b * base_stride + c % queries * rows; }
  const float* steps_of(Size b, Size c) const { return steps + (b * lists + c) * rank; }
  const uint8_t* counts_of(Size b) const { return counts + b * counts_stride; }
};

// Ask for every `step`-th cache line of some floats, from the line `first`.
inline void prefetch(const float* values, Size first, Size size, Size step) {
  for (Size i = 16 * first; i < size; i += 16 * step) __builtin_prefetch(values + i, 0, 2);
}

// A bit for each row that counts, and the sum of the counts.
struct Drawn {
  std::vector<uint64_t> bits;
  Size total = 0;

  Drawn(const uint8_t* counts, Size rows) : bits((rows + kTile - 1) / kTile * (kTile / kBlock)) {
    for (Size row = 0; row < rows; row += 8) {
      uint64_t bytes = 0;
      for (Size i = 0; i < std::min<Size>(8, rows - row); i++) {
        bytes |= uint64_t{counts[row + i] > 0} << i;
        total += counts[row + i];
      }
      bits[row / kBlock] |= bytes << row % kBlock;
    }
  }
};

// Some blocks of a replicate's rows, with their thin products side by side and padded to whole blocks.
struct Tile {
  Size first = 0, stride = kBlock, blocks = 0, rank = 0, rows = 0;
  std::vector<uint64_t> drawn;
  std::vector<float> storage;
  float* thin = nullptr;

  Size start(Size block) const { return first + block * stride; }

  void load(const Job& job, Size b, const Drawn& counted, Size first_row, Size row_stride, Size most_blocks) {
    first = first_row, stride = row_stride, rank = job.rank, rows = job.rows;
    blocks = std::min(most_blocks, (rows - first + stride - 1) / stride);
    drawn.resize(blocks);
    storage.resize(blocks * rank * kBlock + 16);
    thin = storage.data() + -reinterpret_cast<uintptr_t>(storage.data()) % 64 / sizeof(float);
    for (Size block = 0; block < blocks; block++) drawn[block] = counted.bits[start(block) / kBlock];
    for (Size a = 0; a < rank; a++) {
      for (Size block = 0; block < blocks; block++) {
        copy_block(job.thin + (b * rank + a) * rows, start(block), thin + (block * rank + a) * kBlock);
      }
    }
  }

  void copy_block(const float* source, Size row, float* out) const {
    if (row + kBlock <= rows) return void(std::memcpy(out, source + row, kBlock * sizeof(float)));
    std::fill(std::copy(source + row, source + rows, out), out + kBlock, 0.0f);
  }

  // A block's scores for `kLists` lists of one query, which share the loads. List i's go to out[i * kTile].
  template <class Isa, int kLists = 1>
  void score(Size block, const float* base, const float* steps, Size steps_stride, float* out) const {
    using Vector = typename Isa::Vector;
    constexpr int kVectors = kBlock * sizeof(float) / sizeof(Vector), kInRegisters = std::min(kVectors, 8 / kLists);
    const float* source = base + start(block);
    if (start(block) + kBlock > rows) copy_block(base, start(block), out), source = out;
    for (int from = 0; from < kVectors; from += kInRegisters) {
      Vector sums[kLists][kInRegisters];
      for (int i = 0; i < kLists; i++) {
        for (int v = 0; v < kInRegisters; v++) sums[i][v] = reinterpret_cast<const Vector*>(source)[from + v];
      }
      for (Size a = 0; a < rank; a++) {
        const Vector* products = reinterpret_cast<const Vector*>(thin + (block * rank + a) * kBlock) + from;
        for (int v = 0; v < kInRegisters; v++) {
          for (int i = 0; i < kLists; i++) sums[i][v] += steps[i * steps_stride + a] * products[v];
        }
      }
      for (int i = 0; i < kLists; i++) {
        for (int v = 0; v < kInRegisters; v++) reinterpret_cast<Vector*>(out + i * kTile)[from + v] = sums[i][v];
      }
    }
  }
};

// The rows that have scored over a threshold so far.
struct Candidates {
  float threshold;
  Size size;
  uint64_t* entries;
};

// One thread's memory, and the steps that make lists in it.
template <class Isa>
class Selector {
 public:
  explicit Selector(const Job& job) : job_(job) {}

  // The lists of a few replicates and queries. Each tile of `base` and of `thin` is fetched once for all of them.
  void select(Size first_replicate, Size replicates, Size first_query, Size queries) {
    const Size variants = job_.lists / job_.queries;
    const auto each_list = [&](Size r, Size q, auto work) {
      for (Size v = 0; v < variants; v++) {
        work(first_replicate + r, v * job_.queries + first_query + q, lists_[(r * queries + q) * variants + v]);
      }
    };
    reserve(replicates * queries * variants, job_.k);
    std::vector<Drawn> drawn;
    std::vector<Tile> tiles(replicates);
    for (Size r = 0; r < replicates; r++) {
      drawn.emplace_back(job_.counts_of(first_replicate + r), job_.rows);
      load_sample(first_replicate + r, drawn[r]);
      for (Size q = 0; q < queries; q++) {
        each_list(r, q, [&](Size b, Size c, Candidates& list) { guess(b, c, drawn[r], list); });
      }
    }
    for (Size row = 0; row < job_.rows; row += kTile) {
      for (Size r = 0; r < replicates; r++) tiles[r].load(job_, first_replicate + r, drawn[r], row, kBlock, kTile / kBlock);
      for (Size r = 0; r < replicates; r++) {
        for (Size q = 0; q < queries; q++) {
          // The replicates take turns to fetch this query's next tile.
          const float* base = job_.base_of(first_replicate + r, first_query + q);
          if (row + 2 * kTile <= job_.rows) prefetch(base + row + kTile, r, kTile, replicates);
          for (Size v = 0; v < variants; v += 2) {
            const float* steps = job_.steps_of(first_replicate + r, v * job_.queries + first_query + q);
            Candidates* lists = &lists_[(r * queries + q) * variants + v];
            v + 1 < variants ? scan<2>(tiles[r], base, steps, lists) : scan<1>(tiles[r], base, steps, lists);
          }
        }
      }
    }
    for (Size r = 0; r < replicates; r++) {
      for (Size q = 0; q < queries; q++) {
        each_list(r, q, [&](Size b, Size c, Candidates& list) {
          sort(list);
          if (!write(b, c, list) && list.threshold > -INFINITY) {
            list.threshold = -INFINITY, list.size = 0;
            scan_all(b, c, drawn[r], list);
            sort(list);
            write(b, c, list);
          }
          complete(b, c);
        });
      }
    }
  }

  // One query's list in every replicate, where all give a row the same score: one sort serves them all.
  void select_shared(Size query, const Drawn& in_any, Size wanted) {
    load_sample(0, in_any);
    bool may_guess = true;
    for (Size b = 0; b < job_.replicates; wanted *= 2) {
      reserve(1, wanted);
      Candidates& list = lists_[0];
      if (may_guess) guess(0, query, in_any, list);
      scan_all(0, query, in_any, list);
      sort(list);
      const bool has_all = list.threshold == -INFINITY;
      for (; b < job_.replicates && (write(b, query, list) || has_all); b++) complete(b, query);
      may_guess = list.size >= wanted;
    }
  }

 private:
  void reserve(Size lists, Size wanted) {
    wanted_ = std::min(wanted, job_.rows), capacity_ = 2 * wanted_ + kBlock;
    const Size room = capacity_ + kTile;
    if (lists * room > reserved_) entries_.reset(new uint64_t[reserved_ = lists * room]);
    scratch_.resize(room);
    lists_.resize(lists);
    for (Size i = 0; i < lists; i++) lists_[i] = {-INFINITY, 0, &entries_[i * room]};
  }

  // Blocks from all over the gallery, since it may be sorted.
  void load_sample(Size b, const Drawn& drawn) {
    sample_.load(job_, b, drawn, 0, std::clamp<Size>(job_.rows / 1024, 1, 14) * kBlock, job_.rows);
    sample_scores_.resize(sample_.blocks * kBlock);
    sampled_ = 0;
    for (const uint64_t bits : sample_.drawn) sampled_ += __builtin_popcountll(bits);
  }

  // Set a threshold that the wanted rows exceed about 99 times in 100, by bisection on the sample.
  void guess(Size b, Size c, const Drawn& drawn, Candidates& list) {
    const double due = double(wanted_) * double(sampled_) / double(std::max<Size>(drawn.total, 1));
    const Size place = Size(due + 2.5 * std::sqrt(due) + 2), blocks = sample_.blocks;
    if (place >= sampled_) return;
    const float *base = job_.base_of(b, c), *steps = job_.steps_of(b, c);
    float *scores = sample_scores_.data(), highs[kBlock];
    std::fill_n(highs, kBlock, -INFINITY);
    for (Size block = 0; block < blocks; block++) {
      float* scored = scores + block * kBlock;
      if (block + 6 < blocks) prefetch(base + sample_.start(block + 6), 0, kBlock, 1);
      sample_.score<Isa>(block, base, steps, 0, scored);
      for (Size i = 0; i < kBlock; i++) highs[i] = scored[i] > highs[i] ? scored[i] : highs[i];
    }
    // The least of the lanes' best scores is under the threshold, unless much of the gallery is wanted.
    float low = *std::min_element(highs, highs + kBlock), high = *std::max_element(highs, highs + kBlock);
    if (place > std::min(2 * kBlock, 4 * blocks)) low = *std::min_element(scores, scores + kBlock);
    for (int step = 0; step < 10; step++) {
      const float middle = step < 9 || list.threshold > -INFINITY ? low / 2 + high / 2 : low;
      Size above = 0;
      for (Size block = 0; block < blocks; block++) {
        above += __builtin_popcountll(Isa::above(scores + block * kBlock, middle) & sample_.drawn[block]);
      }
      if (above < place) {
        high = middle;
        continue;
      }
      list.threshold = low = middle;
      if (above <= place + place / 12) break;
    }
  }

  // Score a tile for successive variants of one query.
  template <int kLists>
  void scan(const Tile& tile, const float* base, const float* steps, Candidates* lists) {
    alignas(64) float scores[kLists * kTile];
    uint64_t hits[kLists][kTile / kBlock];
    for (Size block = 0; block < tile.blocks; block++) {
      float* scored = scores + block * kBlock;
      tile.score<Isa, kLists>(block, base, steps, job_.queries * job_.rank, scored);
      for (int i = 0; i < kLists; i++) hits[i][block] = Isa::above(scored + i * kTile, lists[i].threshold) & tile.drawn[block];
    }
    for (int i = 0; i < kLists; i++) collect(tile, scores + i * kTile, hits[i], lists[i]);
  }

  // Add the tile's rows that score over the threshold. A full list keeps its best, and raises its threshold.
  void collect(const Tile& tile, const float* scores, const uint64_t* hits, Candidates& list) {
    uint16_t offsets[kTile + 4];
    Size found = 0;
    for (Size block = 0; block < tile.blocks; block++) {
      uint64_t bits = hits[block];
      const int count = __builtin_popcountll(bits);
      const auto append = [&](int i) {
        offsets[found + i] = uint16_t(block * kBlock + __builtin_ctzll(bits | uint64_t{1} << 63));
        bits &= bits - 1;
      };
      // The first four are written whether or not they exist, which spares the branch predictor.
      for (int i = 0; i < 4; i++) append(i);
      for (int i = 4; i < count; i++) append(i);
      found += count;
    }
    uint64_t* end = list.entries + list.size;
    for (Size i = 0; i < found; i++) end[i] = entry_of(scores[offsets[i]], tile.first + offsets[i]);
    list.size += found;
    if (list.size <= capacity_) return;
    sort(list);
    list.size = wanted_, list.threshold = score_of(list.entries[wanted_ - 1]);
  }

  void scan_all(Size b, Size c, const Drawn& drawn, Candidates& list) {
    for (Size row = 0; row < job_.rows; row += kTile) {
      tile_.load(job_, b, drawn, row, kBlock, kTile / kBlock);
      scan<1>(tile_, job_.base_of(b, c), job_.steps_of(b, c), &list);
    }
  }

  void sort(Candidates& list) { sort_entries(list.entries, scratch_.data(), list.size); }

  // Write the sorted entries, each as often as the replicate counts it. Returns whether they fill the list.
  bool write(Size b, Size c, const Candidates& list) {
    const Size k = job_.k, size = list.size;
    const uint8_t* counts = job_.counts_of(b);
    const uint64_t* entries = list.entries;
    float* scores = job_.top_scores + (b * job_.lists + c) * k;
    int32_t* rows = job_.top_rows + (b * job_.lists + c) * k;
    Size filled = 0;
    for (Size i = 0; i < size && filled < k; i++) {
      const int32_t row = int32_t(entries[i]);
      const Size copies = counts[row];
      scores[filled] = score_of(entries[i]), rows[filled] = row;
      for (Size more = filled + 1; copies > 1 && more < std::min(filled + copies, k); more++) {
        scores[more] = scores[filled], rows[more] = row;
      }
      filled += copies;
    }
    if (filled < k) std::fill(rows + filled, rows + k, -1), std::fill(scores + filled, scores + k, -INFINITY);
    return filled >= k;
  }

  // A list that is short with no threshold goes on with the rows that score NaN or -inf, and then stays at -1.
  void complete(Size b, Size c) {
    int32_t *rows = job_.top_rows + (b * job_.lists + c) * job_.k, *end = rows + job_.k;
    if (end[-1] >= 0) return;
    int32_t* next = std::find(rows, end, -1);
    std::vector<bool> listed(job_.rows);
    std::for_each(rows, next, [&](int32_t row) { listed[row] = true; });
    for (Size row = 0; row < job_.rows && next < end; row++) {
      if (!listed[row]) next = std::fill_n(next, std::min<Size>(job_.counts_of(b)[row], end - next), int32_t(row));
    }
  }

  const Job& job_;
  Size wanted_ = 0, capacity_ = 0, reserved_ = 0, sampled_ = 0;
  std::unique_ptr<uint64_t[]> entries_;
  std::vector<Candidates> lists_;
  std::vector<uint64_t> scratch_;
  std::vector<float> sample_scores_;
  Tile tile_, sample_;
};

// ---- Counts over a list.

// For NDKL, the first i labelled rows of a list have the weight 1 / log2(i + 1).
class GroupCounter {
 public:
  explicit GroupCounter(Size k) : growth_(k), weights_(k + 1), weights_over_length_(k + 1) {
    for (Size i = 1; i <= k; i++) {
      const double n = double(i), weight = 1 / std::log2(n + 1);
      growth_[i - 1] = n * std::log(n) - (i > 1 ? (n - 1) * std::log(n - 1) : 0);
      weights_[i] = weights_[i - 1] + weight, weights_over_length_[i] = weights_over_length_[i - 1] + weight / n;
    }
  }

  // Each group's count, and the weighted means over the list's prefixes of each group's share and of their entropy.
  // i times the entropy of a prefix is a running sum, so each row's part in the means is known when it is met.
  void count(const int32_t* list, Size k, const int16_t* codes, Size groups, int32_t* counts, float* shares,
             float* entropy, double* sums) const {
    std::fill_n(counts, groups, 0), std::fill_n(sums, groups, 0.0);
    double gains = 0, early_gains = 0;
    Size length = 0;
    for (Size i = 0; i < k; i++) {
      const Size group = list[i] < 0 ? -1 : codes[list[i]];
      if (group < 0 || group >= groups) continue;
      const double gain = growth_[length] - growth_[counts[group]++], missed = weights_over_length_[length++];
      gains += gain, early_gains += gain * missed, sums[group] += missed;
    }
    const double whole = weights_over_length_[length], weight = weights_[length];
    for (Size group = 0; group < groups; group++) shares[group] = float((whole * counts[group] - sums[group]) / weight);
    *entropy = float((whole * gains - early_gains) / weight);
  }

 private:
  std::vector<double> growth_, weights_, weights_over_length_;
};

}  // namespace wring
