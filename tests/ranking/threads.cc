// Each of the kernel's calls on one thread and on several, which must agree. It is built with the thread sanitizer.
#include <chrono>
#include <cstdio>
#include <random>
#include <thread>

#include "wring_jax/ranking/kernel.cc"

using wring::Size;

// Stands in for XLA's pool. Every third task starts late, often after the call that scheduled it has returned.
struct XLA_FFI_ExecutionContext {
  int size;
  std::vector<std::thread> threads;
};

template <class Call>
void with_threads(int size, Call call) {
  XLA_FFI_Api api{};
  api.XLA_FFI_ThreadPool_NumThreads = [](XLA_FFI_ThreadPool_NumThreads_Args* args) -> XLA_FFI_Error* {
    *args->num_threads = args->ctx->size;
    return nullptr;
  };
  api.XLA_FFI_ThreadPool_Schedule = [](XLA_FFI_ThreadPool_Schedule_Args* args) -> XLA_FFI_Error* {
    const auto delay = std::chrono::milliseconds(args->ctx->threads.size() % 3 == 2 ? 100 : 0);
    args->ctx->threads.emplace_back([delay, task = args->task, data = args->data] {
      std::this_thread::sleep_for(delay);
      task(data);
    });
    return nullptr;
  };
  XLA_FFI_ExecutionContext context{size, {}};
  ffi::DiagnosticEngine diagnostics;
  call(*ffi::CtxDecoding<ffi::ThreadPool>::Decode(&api, &context, diagnostics));
  for (std::thread& thread : context.threads) thread.join();
}

// An array of whole numbers under `limit`, which can be passed as an argument or as a result.
template <ffi::DataType type, size_t rank>
struct Array {
  std::vector<int64_t> shape;
  std::vector<ffi::NativeType<type>> values;
  XLA_FFI_Buffer buffer{};

  Array(std::vector<int64_t> sizes, unsigned limit = 1)
      : shape(sizes), values(std::accumulate(sizes.begin(), sizes.end(), Size{1}, std::multiplies<>())) {
    std::mt19937 random(unsigned(values.size()) + limit);
    for (auto& value : values) value = random() % limit;
    buffer.dtype = XLA_FFI_DataType(type), buffer.data = values.data(), buffer.rank = rank, buffer.dims = shape.data();
  }
  operator ffi::Buffer<type, rank>() const { return ffi::Buffer<type, rank>(&buffer); }
  operator ffi::ResultBuffer<type, rank>() const { return ffi::Buffer<type, rank>(&buffer); }
};

// Every result of every call, each read as soon as its call returns.
std::vector<double> results(int threads, int instruction_set) {
  constexpr Size kRows = 9001, kReplicates = 24, kQueries = 12, kDepth = 150, kLists = 2000, kGroups = 5;
  std::vector<double> all;
  const auto run = [&](auto call, const auto&... outputs) {
    with_threads(threads, [&](ffi::ThreadPool pool) {
      if (call(pool).failure()) std::abort();
      (all.insert(all.end(), outputs.values.begin(), outputs.values.end()), ...);
    });
  };
  for (const Size bases : {Size{1}, kReplicates}) {
    for (const Size rank : {0, 3}) {
      Array<ffi::F32, 3> base({bases, kQueries, kRows}, 5000), thin({kReplicates, rank, kRows}, 16);
      Array<ffi::F32, 3> steps({kReplicates, kQueries, rank}, 16), scores({kReplicates, kQueries, kDepth});
      Array<ffi::U8, 2> counts({kReplicates, kRows}, 3);
      Array<ffi::S32, 3> rows({kReplicates, kQueries, kDepth});
      run([&](auto pool) { return wring::top_k(pool, instruction_set, base, thin, steps, counts, scores, rows); }, scores, rows);
    }
  }

  Array<ffi::U32, 2> keys({kReplicates, kRows}, 100000);
  Array<ffi::S32, 2> order({kReplicates, kRows});
  run([&](auto pool) { return wring::argsort(pool, keys, order); }, order);

  Array<ffi::S16, 1> codes({kRows}, kGroups);
  Array<ffi::S32, 2> lists({kLists, kDepth}, kRows), counts({kLists, kGroups});
  Array<ffi::F32, 2> shares({kLists, kGroups});
  Array<ffi::F32, 1> entropy({kLists});
  run([&](auto pool) { return wring::count_groups(pool, codes, lists, counts, shares, entropy); }, counts, shares, entropy);

  Array<ffi::S32, 4> edited({kReplicates, 3, kQueries, kDepth}, kRows);
  Array<ffi::S32, 3> unedited({kReplicates, kQueries, kDepth}, kRows), common({kReplicates, 3, kQueries});
  run([&](auto pool) { return wring::count_common(pool, kRows, edited, unedited, common); }, common);
  return all;
}

int main() {
  for (int set = 0; set <= wring_instruction_set(); set++) {
    const std::vector<double> expected = results(1, set);
    for (const int threads : {2, 4, 16}) {
      const bool agrees = results(threads, set) == expected;
      std::printf("instruction set %d, %d threads: %s\n", set, threads, agrees ? "as on one" : "DIFFERENT");
      if (!agrees) return 1;
    }
  }
}
