// Turns PTX text into blocks of instructions. Guards become branches, and whatever an operand
// needs before or after its instruction becomes an instruction of its own.

#include <algorithm>

#include "variables.h"

namespace emulator {
namespace {

Name least_version(const Kernel& kernel) {
  if (kernel.target >= 100) return kernel.target >= 120 ? "8.7" : "8.6";
  return kernel.exact_target ? "8.0" : kernel.target >= 89 ? "7.8" : "7.1";
}

class Parser {
 public:
  Parser(std::string_view ptx, uint64_t variables_address, Kernel& kernel)
      : text_(ptx), kernel_(kernel), variables_(text_, variables_address, kernel) {
    for (const char* name : kSpecials) registers_.push_back({name, flow_.add_register(32), 0});
    flow_.blocks.emplace_back();
  }

  Flow parse() {
    while (text_.peek()) top_level(text_.word());
    if (kernel_.name.empty()) text_.fail("there is no .entry");
    for (const auto& [name, block] : labels_) {
      if (flow_.blocks[block].line == 0) text_.fail("there is no label " + std::string(name));
    }
    return std::move(flow_);
  }

 private:
  /// `count` is 0 for a single register, and 9 for %r<9>.
  struct Registers {
    Name name;
    int first, count;
  };

  void top_level(Name word) {
    if (word == ".version") {
      version_ = text_.word();
      if (version_ > "9.0") text_.fail("too new a version", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    } else if (word == ".target") {
      const Name target = text_.word();
      kernel_.target = target.starts_with("sm_") ? std::atoi(target.data() + 3) : 0;
      kernel_.exact_target = target.ends_with('a');
      if (kernel_.target < 75) text_.fail("unknown target " + std::string(target));
      if (version_ < least_version(kernel_)) text_.fail("the .version is too old for this .target");
    } else if (word == ".address_size") {
      if (text_.integer() != 64) text_.fail("addresses must have 64 bits");
    } else if (word == ".entry") {
      entry();
    } else if (word != ".visible" && word != ".weak" && word != ".extern") {
      variables_.declare(word);
      text_.expect(';');
    }
  }

  void entry() {
    if (!kernel_.name.empty()) text_.fail("a module may have only one .entry");
    if (!kernel_.target) text_.fail("there is no .target");
    kernel_.name = text_.word();
    text_.expect('(');
    while (!text_.take(')')) {
      variables_.declare(text_.word());
      text_.take(',');
    }
    while (!text_.take('{')) {
      const Name directive = text_.word();
      unsigned product = text_.integer();
      while (text_.take(',')) product *= text_.integer();
      if (directive == ".maxntid") {
        kernel_.max_threads = std::min(product, kernel_.max_threads);
      } else if (directive != ".minnctapersm" && directive != ".maxnreg") {
        text_.fail("unknown directive " + std::string(directive));
      }
    }
    scope();
    emit({.op = Op::exit}, {}, {});
  }

  void scope() {
    const size_t outer = registers_.size();
    while (!text_.take('}')) {
      if (text_.take('{')) {
        scope();
      } else if (text_.take('@')) {
        guarded();
      } else if (!text_.take(';')) {
        statement(text_.word());
      }
    }
    registers_.resize(outer);
  }

  void statement(Name word) {
    if (word == ".pragma") return text_.skip_line();
    if (text_.take(':')) {
      const int block = label(word);
      if (flow_.blocks[block].line) text_.fail("a second label " + std::string(word));
      flow_.blocks[block].line = text_.line();
      current_ = flow_.blocks[current_].next = block;
      return;
    }
    if (word.starts_with(".reg")) {
      declare_registers(type_directive(text_, word == ".reg" ? text_.word() : word.substr(4)).bits);
    } else if (word.starts_with('.')) {
      variables_.declare(word);
    } else if (is_branch(word)) {
      const int target = label(text_.word());
      flow_.blocks[current_].next = target;
      current_ = new_block();
    } else {
      instruction(word);
    }
    text_.expect(';');
  }

  void declare_registers(int bits) {
    do {
      Registers declared{text_.word(), static_cast<int>(flow_.registers.size()), 0};
      if (text_.take('<')) {
        declared.count = static_cast<int>(text_.integer());
        text_.expect('>');
      }
      flow_.registers.resize(declared.first + std::max(declared.count, 1), {bits});
      registers_.push_back(declared);
    } while (text_.take(','));
  }

  static bool is_branch(Name word) { return word == "bra" || word == "bra.uni"; }

  int new_block() {
    flow_.blocks.push_back({.line = text_.line()});
    return static_cast<int>(flow_.blocks.size()) - 1;
  }

  int label(Name name) {
    const auto [found, is_new] = labels_.try_emplace(name);
    if (is_new) {
      found->second = new_block();
      // Until the label is defined.
      flow_.blocks.back().line = 0;
    }
    return found->second;
  }

  void guarded() {
    const bool negated = text_.take('!');
    const int condition = source({Operand::source, kPredicate}, false);
    const Name word = text_.word();
    const int from = current_, after = new_block();
    const int target = is_branch(word) ? label(text_.word()) : new_block();
    Flow::Block& block = flow_.blocks[from];
    block.condition = condition;
    block.taken = negated ? after : target;
    block.next = negated ? target : after;
    if (!is_branch(word)) {
      current_ = target;
      instruction(word);
      flow_.blocks[current_].next = after;
    }
    current_ = after;
    text_.expect(';');
  }

  /// -1 if there is no such register.
  int find_register(Name name) const {
    size_t stem = name.size();
    int number = 0;
    for (int scale = 1; stem > 0 && std::isdigit(name[stem - 1]) && scale < 1e8; scale *= 10) {
      number += scale * (name[--stem] - '0');
    }
    const auto found =
        std::find_if(registers_.rbegin(), registers_.rend(), [&](const Registers& r) {
          return r.count == 0 ? r.name == name : number < r.count && r.name == name.substr(0, stem);
        });
    return found == registers_.rend() ? -1 : found->first + (found->count ? number : 0);
  }

  /// A register, or a constant of `type` for a number or a variable's address.
  int value(Type type) {
    const char first = text_.peek();
    uint64_t number = 0;
    if (first == '-' || std::isdigit(first)) {
      number = text_.integer();
    } else {
      const Name name = text_.word();
      if (name == "_") return flow_.add_register(type.bits);
      if (const int id = find_register(name); id >= 0) return id;
      number = name == "WARP_SZ" ? kLanes : variables_.address_of(name);
    }
    return flow_.constant(type.kind == 'p' && number ? kAllLanes : number, type.bits == 64);
  }

  void check_width(int id, Type type, bool allows_wider) {
    const Flow::Register& named = flow_.registers[id];
    if (named.is_constant || named.bits == type.bits) return;
    if (named.bits < type.bits || !allows_wider) {
      text_.fail(format("a register of %d bits where %d are needed", named.bits, type.bits));
    }
  }

  int source(const Operand& operand, bool allows_wider) {
    const Type type = operand.type;
    if (type.kind == 'p' && text_.take('!')) return derive("not.pred", {source(operand, false)});
    int id = value(type);
    check_width(id, type, allows_wider);
    if (flow_.is_wide(id) && type.bits < 64) id = derive("cvt.u32.u64", {id});
    return operand.is_extended ? extended(id, type) : id;
  }

  int extended(int id, Type type) {
    if (type.bits >= 32) return id;
    if (type.kind == 'h') return derive("cvt.f32.f16", {id});
    if (type.kind != 's') return derive("and.b32", {id, word((1 << type.bits) - 1)});
    return derive("shr.s32", {derive("shl.b32", {id, word(32 - type.bits)}), word(32 - type.bits)});
  }

  int word(uint32_t number) { return flow_.constant(number, false); }

  /// Only an instruction's first address can keep its offset apart.
  int address(Instruction& in, bool is_first) {
    text_.expect('[');
    const int base = value(kDoubleWord);
    const auto offset = text_.take('+') || text_.peek() == '-' ? text_.integer() : 0;
    text_.expect(']');
    if (!flow_.is_wide(base) && (!is_first || in.space <= Space::global)) {
      text_.fail("a global or generic address needs 64 bits");
    }
    if (!is_first) return offset ? derive("add.s64", {base, flow_.constant(offset, true)}) : base;
    in.offset = static_cast<int>(offset);
    in.wide_address = flow_.is_wide(base);
    return base;
  }

  void emit(Instruction in, std::span<const int> results, std::span<const int> sources) {
    in.line = text_.line();
    in.first = static_cast<int>(flow_.operands.size());
    in.results = results.size();
    in.sources = sources.size();
    in.wide_result = !results.empty() && flow_.is_wide(results[0]);
    for (const int id : results) flow_.operands.push_back(id);
    for (const int id : sources) flow_.operands.push_back(id);
    flow_.blocks[current_].code.push_back(in);
  }

  /// Emits an instruction that the text only implies, into `result` or else a new register.
  int derive(Name mnemonic, std::initializer_list<int> sources, int result = -1) {
    const Form& form = *find_form(mnemonic);
    if (result < 0) result = flow_.add_register(form.operands[0].type.bits);
    emit(form.instruction, {&result, 1}, sources);
    return result;
  }

  /// A list in braces, whose elements share `bits` equally.
  std::vector<int> parts(int bits) {
    std::vector<int> ids;
    do ids.push_back(value(kWord));
    while (text_.take(','));
    text_.expect('}');
    if (ids.size() != 2 && ids.size() != 4) text_.fail("a list must have 2 or 4 elements");
    for (const int id : ids) check_width(id, {'b', bits / static_cast<int>(ids.size())}, true);
    return ids;
  }

  /// mov.b32 {low, high}, whole
  void unpack(Type type) {
    const std::vector<int> ids = parts(type.bits);
    text_.expect(',');
    const int whole = source({Operand::source, type}, false);
    for (size_t i = 0; i < ids.size(); ++i) {
      const int by = word(i * type.bits / ids.size());
      if (type.bits == 64) {
        derive("cvt.u32.u64", {derive("shr.u64", {whole, by})}, ids[i]);
      } else if (i == 0) {
        derive("mov.b32", {whole}, ids[i]);
      } else {
        derive("shr.u32", {whole, by}, ids[i]);
      }
    }
  }

  /// The source of mov.b32 whole, {low, high}
  int pack(Type type) {
    const std::vector<int> ids = parts(type.bits);
    const int bits = type.bits / static_cast<int>(ids.size());
    const bool wide = type.bits == 64;
    int whole = -1;
    for (size_t i = 0; i < ids.size(); ++i) {
      const int part = wide ? derive("cvt.u64.u32", {ids[i]}) : ids[i];
      whole = i == 0
                  ? part
                  : derive(wide ? "bfi.b64" : "bfi.b32", {part, whole, word(i * bits), word(bits)});
    }
    return whole;
  }

  void instruction(Name mnemonic) {
    variables_.place_dynamic_shared();
    const Form* form = find_form(mnemonic);
    if (!form) text_.fail("unknown instruction " + std::string(mnemonic));
    if (kernel_.target < form->least_target ||
        (form->needs_exact_target &&
         (kernel_.target != form->least_target || !kernel_.exact_target))) {
      text_.fail(format("%s needs .target sm_%d%s", std::string(mnemonic).c_str(),
                        form->least_target, form->needs_exact_target ? "a" : ""));
    }
    const bool is_move = mnemonic.starts_with("mov.b");
    if (is_move && text_.take('{')) return unpack(form->operands[0].type);

    Instruction in = form->instruction;
    results_.clear();
    sources_.clear();
    for (const Operand& operand : form->operands) {
      if (operand.is_optional && text_.peek() != ',') break;
      if (&operand != form->operands.data()) text_.expect(',');
      // A single element may have braces too.
      const bool is_list = operand.role != Operand::address && text_.take('{');
      if (is_move && is_list) {
        sources_.push_back(pack(operand.type));
        continue;
      }
      if (operand.count > 1 && !is_list) text_.expect('{');
      for (int i = 0; i < std::max(operand.count, 1); ++i) {
        if (i > 0) text_.expect(',');
        read_operand(operand, form->allows_wider, in);
      }
      if (is_list) text_.expect('}');
      if (in.op == Op::shuffle && text_.take('|')) {
        read_operand({Operand::result, kPredicate}, false, in);
      }
    }
    if (form->implied) sources_.push_back(word(*form->implied));
    if (in.op != Op::nothing) emit_with_results(*form, in);
    if (in.op == Op::exit) current_ = new_block();
  }

  void read_operand(const Operand& operand, bool allows_wider, Instruction& in) {
    if (operand.role == Operand::address) return sources_.push_back(address(in, sources_.empty()));
    if (operand.role == Operand::source) return sources_.push_back(source(operand, allows_wider));
    const int id = value(operand.type);
    if (id < kSpecialCount || flow_.registers[id].is_constant) {
      text_.fail("a result needs a register");
    }
    check_width(id, operand.type, allows_wider);
    results_.push_back(id);
    if (operand.role == Operand::accumulator) sources_.push_back(id);
  }

  /// A result that is narrower than its register is extended to fill it.
  void emit_with_results(const Form& form, const Instruction& in) {
    const Type type = results_.empty() ? Type{} : form.operands[0].type;
    const auto is_short = [&](int id) {
      // Loads extend to 32 bits by themselves.
      return flow_.registers[id].bits > std::max(type.bits, in.op == Op::load ? 32 : 0);
    };
    if (form.finish.empty() && std::none_of(results_.begin(), results_.end(), is_short)) {
      return emit(in, results_, sources_);
    }
    std::vector<int> raw;
    raw.reserve(results_.size());
    for (size_t i = 0; i < results_.size(); ++i) raw.push_back(flow_.add_register(type.bits));
    emit(in, raw, sources_);
    for (size_t i = 0; i < raw.size(); ++i) {
      int id = raw[i];
      for (const Compute step : form.finish) {
        emit({.float_mode = in.float_mode, .compute = step}, {&id, 1}, {&id, 1});
      }
      if (type.kind != 'h') id = extended(id, type);
      const Name widen = type.kind == 's' ? "cvt.s64.s32" : "cvt.u64.u32";
      derive(flow_.is_wide(results_[i]) ? widen : "mov.b32", {id}, results_[i]);
    }
  }

  Scanner text_;
  Kernel& kernel_;
  Variables variables_;
  Name version_;
  Flow flow_;
  int current_ = 0;
  std::vector<Registers> registers_;
  std::unordered_map<Name, int> labels_;
  /// Of the instruction being read.
  std::vector<int> results_, sources_;
};

}  // namespace

int Flow::add_register(int bits) {
  registers.push_back({bits});
  return static_cast<int>(registers.size()) - 1;
}

int Flow::constant(uint64_t value, bool wide) {
  if (!wide) value = static_cast<uint32_t>(value);
  const auto [found, is_new] = constants[wide].try_emplace(value, registers.size());
  if (is_new) registers.push_back({wide ? 64 : 32, true, value});
  return found->second;
}

Flow parse(std::string_view ptx, uint64_t variables_address, Kernel& kernel) {
  return Parser(ptx, variables_address, kernel).parse();
}

}  // namespace emulator
