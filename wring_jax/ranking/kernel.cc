// kernel.h as XLA custom calls, on XLA's threads and the best instruction set that the processor has.
#include "kernel.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <new>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;

namespace wring {
namespace {

enum InstructionSet { kPlain, kAvx2, kAvx512 };

InstructionSet best_instruction_set() {
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi2")) return kPlain;
  return __builtin_cpu_supports("avx512f") ? kAvx512 : kAvx2;
#else
  return kPlain;
#endif
}

// Hands out the numbers of a job's tasks.
struct Tasks {
  Size count = 0;
  std::atomic<Size> taken{0};
  bool next(Size& task) { return (task = taken++) < count; }
};

// Run `worker(tasks)` on this thread and on any of the pool's that come free in time. Waiting only for those that have
// started cannot deadlock, even when this thread is the pool's last.
template <class Worker>
ffi::Error in_parallel(ffi::ThreadPool& pool, Size count, Worker worker) {
  struct Shared {
    Tasks tasks;
    std::mutex mutex;
    std::condition_variable idle;
    int running = 0;
    bool closed = false, failed = false;
  };
  const auto shared = std::make_shared<Shared>();
  shared->tasks.count = count;
  auto run = [shared, work = &worker] {
    std::unique_lock lock(shared->mutex);
    if (shared->closed) return;
    shared->running++;
    lock.unlock();
    bool failed = false;
    try {
      (*work)(shared->tasks);
    } catch (const std::bad_alloc&) {
      failed = true;
    }
    lock.lock();
    shared->closed = true, shared->failed |= failed, shared->running--;
    shared->idle.notify_all();
  };
  for (Size i = 1; i < std::min<Size>(count, pool.num_threads()); i++) pool.Schedule(decltype(run)(run));
  run();
  std::unique_lock lock(shared->mutex);
  shared->idle.wait(lock, [&] { return shared->running == 0; });
  return shared->failed ? ffi::Error(ffi::ErrorCode::kResourceExhausted, "The top k ran out of memory.") : ffi::Error::Success();
}

Size divide_up(Size total, Size part) { return (total + part - 1) / part; }

// How a job is cut into tasks: by query if the scores are shared, and otherwise into blocks of replicates and queries.
struct Plan {
  Size replicates = 1, queries = 1, wanted = 0;
  std::unique_ptr<Drawn> in_any;

  Plan(const Job& job, Size threads) {
    if (job.rank == 0 && job.base_stride == 0 && job.replicates > 1 && job.lists == job.queries) {
      share_scores(job);
      return;
    }
    // A task's candidates take about 16 MB at most.
    const Size lists = std::max<Size>((Size{1} << 20) / (job.k + kTile) / (job.lists / job.queries), 1);
    replicates = job.base_stride ? 1 : std::clamp<Size>(std::min(job.replicates / (2 * threads), lists), 1, 4);
    const Size most = std::clamp<Size>(lists / replicates, 1, 64);
    queries = divide_up(job.queries, std::max(divide_up(job.queries, most), divide_up(2 * threads, job.replicates)));
  }

  void share_scores(const Job& job) {
    std::vector<uint8_t> any(job.rows);
    Size least = INT64_MAX;
    for (Size b = 0; b < job.replicates; b++) {
      const uint8_t* counts = job.counts_of(b);
      Size total = 0;
      for (Size row = 0; row < job.rows; row++) any[row] |= counts[row] > 0, total += counts[row];
      least = std::min(least, std::max<Size>(total, 1));
    }
    in_any = std::make_unique<Drawn>(any.data(), job.rows);
    const double k = double(job.k), density = double(least) / double(std::max<Size>(in_any->total, 1));
    wanted = Size(std::min((k + 3 * std::sqrt(k)) / density, double(job.rows))) + 1;
  }

  Size tasks(const Job& job) const {
    return in_any ? job.queries : divide_up(job.replicates, replicates) * divide_up(job.queries, queries);
  }
};

template <class Isa>
void select_tasks(const Job& job, const Plan& plan, Tasks& tasks) {
  Selector<Isa> selector(job);
  const Size across = divide_up(job.queries, plan.queries);
  for (Size task; tasks.next(task);) {
    const Size replicate = task / across * plan.replicates, query = task % across * plan.queries;
    if (plan.in_any) {
      selector.select_shared(task, *plan.in_any, plan.wanted);
    } else {
      selector.select(replicate, std::min(plan.replicates, job.replicates - replicate), query,
                      std::min(plan.queries, job.queries - query));
    }
  }
}

// `flatten` compiles all that these call for their own instruction set.
#if defined(__x86_64__)
WRING_AVX2 __attribute__((flatten)) void select_avx2(const Job& job, const Plan& plan, Tasks& tasks) {
  select_tasks<Avx2>(job, plan, tasks);
}
WRING_AVX512 __attribute__((flatten)) void select_avx512(const Job& job, const Plan& plan, Tasks& tasks) {
  select_tasks<Avx512>(job, plan, tasks);
}
#endif

ffi::Error top_k(ffi::ThreadPool pool, int32_t highest_set, ffi::BufferR3<ffi::F32> base, ffi::BufferR3<ffi::F32> thin,
                 ffi::BufferR3<ffi::F32> steps, ffi::BufferR2<ffi::U8> counts, ffi::ResultBufferR3<ffi::F32> scores,
                 ffi::ResultBufferR3<ffi::S32> rows) {
  if (rows->element_count() == 0) return ffi::Error::Success();
  const auto in = base.dimensions(), out = rows->dimensions();
  const Job job{base.typed_data(), thin.typed_data(), steps.typed_data(), counts.typed_data(), scores->typed_data(),
                rows->typed_data(), out[0], in[1], out[1], thin.dimensions()[1], in[2], out[2],
                in[0] > 1 ? in[1] * in[2] : 0, counts.dimensions()[0] > 1 ? in[2] : 0};
  const Plan plan(job, std::max<Size>(pool.num_threads(), 1));
  [[maybe_unused]] const int set = std::min<int>(highest_set, best_instruction_set());
  return in_parallel(pool, plan.tasks(job), [&](Tasks& tasks) {
#if defined(__x86_64__)
    if (set == kAvx512) return select_avx512(job, plan, tasks);
    if (set == kAvx2) return select_avx2(job, plan, tasks);
#endif
    select_tasks<Plain>(job, plan, tasks);
  });
}

ffi::Error argsort(ffi::ThreadPool pool, ffi::BufferR2<ffi::U32> keys, ffi::ResultBufferR2<ffi::S32> order) {
  const Size size = keys.dimensions()[1];
  return in_parallel(pool, keys.dimensions()[0], [&](Tasks& tasks) {
    std::vector<uint64_t> entries(2 * size);
    for (Size list; tasks.next(list);) {
      for (Size i = 0; i < size; i++) entries[i] = uint64_t{keys.typed_data()[list * size + i]} << 32 | uint64_t(i);
      sort_entries(entries.data(), entries.data() + size, size);
      for (Size i = 0; i < size; i++) order->typed_data()[list * size + i] = int32_t(entries[i]);
    }
  });
}

constexpr Size kListsInTask = 64;

ffi::Error count_groups(ffi::ThreadPool pool, ffi::BufferR1<ffi::S16> codes, ffi::BufferR2<ffi::S32> lists,
                        ffi::ResultBufferR2<ffi::S32> counts, ffi::ResultBufferR2<ffi::F32> shares,
                        ffi::ResultBufferR1<ffi::F32> entropy) {
  const Size count = lists.dimensions()[0], k = lists.dimensions()[1], groups = counts->dimensions()[1];
  const GroupCounter counter(k);
  return in_parallel(pool, divide_up(count, kListsInTask), [&](Tasks& tasks) {
    std::vector<double> sums(groups);
    for (Size task; tasks.next(task);) {
      for (Size i = task * kListsInTask; i < std::min(count, (task + 1) * kListsInTask); i++) {
        counter.count(lists.typed_data() + i * k, k, codes.typed_data(), groups, counts->typed_data() + i * groups,
                      shares->typed_data() + i * groups, entropy->typed_data() + i, sums.data());
      }
    }
  });
}

// How many entries each variant's list has in common with its query's other list, counting repeats.
ffi::Error count_common(ffi::ThreadPool pool, int64_t rows, ffi::BufferR4<ffi::S32> lists,
                        ffi::BufferR3<ffi::S32> others, ffi::ResultBufferR3<ffi::S32> common) {
  const auto shape = lists.dimensions();
  const Size count = shape[0] * shape[1], variants = shape[1], queries = shape[2], k = shape[3];
  return in_parallel(pool, count, [&](Tasks& tasks) {
    std::vector<uint8_t> storage(rows + 1);
    uint8_t* copies = storage.data() + 1;  // padding is -1
    for (Size task; tasks.next(task);) {
      for (Size query = 0; query < queries; query++) {
        const int32_t* ours = lists.typed_data() + (task * queries + query) * k;
        const int32_t* theirs = others.typed_data() + (task / variants * queries + query) * k;
        int32_t total = 0;
        for (Size i = 0; i < k; i++) copies[theirs[i]]++;
        copies[-1] = 0;
        for (Size i = 0; i < k; i++) {
          const bool is_common = copies[ours[i]] > 0;
          total += is_common, copies[ours[i]] -= is_common;
        }
        for (Size i = 0; i < k; i++) copies[theirs[i]] = 0;
        common->typed_data()[task * queries + query] = total;
      }
    }
  });
}

}  // namespace
}  // namespace wring

extern "C" int wring_instruction_set() { return wring::best_instruction_set(); }

XLA_FFI_DEFINE_HANDLER_SYMBOL(wring_top_k, wring::top_k,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<int32_t>("highest_set")
                                  .Arg<ffi::BufferR3<ffi::F32>>().Arg<ffi::BufferR3<ffi::F32>>()
                                  .Arg<ffi::BufferR3<ffi::F32>>().Arg<ffi::BufferR2<ffi::U8>>()
                                  .Ret<ffi::BufferR3<ffi::F32>>().Ret<ffi::BufferR3<ffi::S32>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(wring_argsort, wring::argsort,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::BufferR2<ffi::U32>>()
                                  .Ret<ffi::BufferR2<ffi::S32>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(wring_count_groups, wring::count_groups,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<ffi::BufferR1<ffi::S16>>()
                                  .Arg<ffi::BufferR2<ffi::S32>>().Ret<ffi::BufferR2<ffi::S32>>()
                                  .Ret<ffi::BufferR2<ffi::F32>>().Ret<ffi::BufferR1<ffi::F32>>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(wring_count_common, wring::count_common,
                              ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<int64_t>("rows")
                                  .Arg<ffi::BufferR4<ffi::S32>>().Arg<ffi::BufferR3<ffi::S32>>()
                                  .Ret<ffi::BufferR3<ffi::S32>>());
