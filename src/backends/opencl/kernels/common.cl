// What every program starts with. THREADS, the size of each workgroup, is a power of two from 16
// on. Unless a kernel says otherwise, grid y is the row and a thread takes one channel. A quad is
// four neighbouring numbers; the bare word is reserved in OpenCL C.

#define KERNEL kernel __attribute__((reqd_work_group_size(THREADS, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))
#define THREAD ((int)get_local_id(0))
#define GROUP_X ((int)get_group_id(0))
#define GRID_X ((int)get_global_id(0))
// A slow grid is cut along y, and a workgroup's own number would not count what came before.
#define GRID_Y ((int)get_global_id(1))
#define GRID_Z ((int)get_global_id(2))
// PoCL miscompiles a kernel that returns before a barrier, even if the whole workgroup does. So
// where there is one, a workgroup that has no row goes through with empty loops.
#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)

// A range is a buffer and an offset, since sub-buffers that overlap are undefined. Opening one that
// is absent gives a null pointer.
#define ABSENT (-1)
#define RANGE(name) global uchar* name##_buffer, int name##_offset
#define START(name) (name##_offset == ABSENT ? (global uchar*)0 : name##_buffer + name##_offset)
#define OPEN(type, name) global type* name = (global type*)START(name)
#define READ(name) OPEN(const float, name)
#define WRITE(name) OPEN(float, name)

// As in backends/gpu/step_table.h.
typedef struct {
  int rows[3];  // by row set
  int runs, sequences;
} Header;

typedef struct {
  int indices[3];  // token, token type, position
  int end_position, pages;
  int selections[2];  // kept, scored
  int run_first_row, run_rows, is_long;
  int sequence_first_row, sequence_rows, sequence_snapshot, saved_snapshot;
  int coordinates[3];
  int span_begin, span_end;
} Entry;

#define PAGE_TOKENS 64
#define NO_PAGE (-1)
#define TABLE ((global const Header*)(table_buffer + table_offset))
#define ENTRIES ((global const Entry*)(TABLE + 1))
#define POSITION(row) ENTRIES[row].indices[2]

INLINE int ceil_div(int count, int each) { return (count + each - 1) / each; }

INLINE global const int* pages_of(global const Entry* entries, int row, int page_table) {
  const int start =
      entries[row].pages + page_table * ceil_div(entries[row].end_position, PAGE_TOKENS);
  return (global const int*)((global const uchar*)entries + sizeof(int) * start);
}

INLINE float sum_of(float4 x) { return (x.x + x.y) + (x.z + x.w); }

// The sum of a term from each thread. All of them must call it, and `terms` has room for theirs.
INLINE float group_sum(local float* terms, float term) {
  terms[THREAD] = term;
  SYNC();
  float4 sums = 0;
  for (int i = 0; i < THREADS / 4; ++i) sums += vload4(i, terms);
  SYNC();
  return sum_of(sums);
}

// As `Activation`.
enum { NONE, SILU, GELU_TANH, GELU_ERF, TANH, SIGMOID, RELU_SQUARED, CLAMPED_SILU };
#define CLAMPED_LIMIT 7.0f

// Unlike `clamp`, it keeps a NaN.
INLINE float within(float x, float least, float most) {
  return x < least ? least : x > most ? most : x;
}

INLINE float sigmoid(float x) { return 1 / (1 + exp(-x)); }

static float activate(int activation, float x) {
  if (activation == NONE) return x;
  if (activation == GELU_ERF) return x / 2 * (1 + erf(x * M_SQRT1_2_F));
  if (activation == TANH) return tanh(x);
  if (activation == RELU_SQUARED) return x < 0 ? 0 : x * x;
  if (activation == CLAMPED_SILU) x = within(x, -INFINITY, CLAMPED_LIMIT);
  const float slope = activation == GELU_TANH      ? 1.5957691216f * (1 + 0.044715f * x * x)
                      : activation == CLAMPED_SILU ? 1.702f
                                                   : 1;
  return (activation == SIGMOID ? 1 : x) * sigmoid(slope * x);
}
