// Calling a builtin; the tests, the global functions, and the methods of everything but strings.
#include "trainer/chat/jinja/builtins.h"

#include <array>
#include <ctime>

#include "trainer/chat/jinja/operators.h"
#include "trainer/chat/jinja/printing.h"

namespace trainer::jinja {
namespace {

std::string_view parameter_name(std::string_view parameters, size_t index) {
  for (size_t i = 0; i < index; ++i) {
    const size_t space = parameters.find(' ');
    if (space == std::string_view::npos) return {};
    parameters.remove_prefix(space + 1);
  }
  return parameters.substr(0, parameters.find(' '));
}

template <Operator Sign>
Value compares(const Call& c) {
  return apply(Sign, c.self, c[0], c.budget);
}

Value leaves_remainder(const Call& c, const Value& divisor, int64_t remainder) {
  return {equal(apply(Operator::kModulo, c.self, divisor, c.budget), {remainder}, c.budget)};
}

Value is_same(const Call& c) {
  const Value& other = c[0];
  if (c.self.data.index() != other.data.index() || other.is<Undefined>()) return {false};
  if (other.sequence() != nullptr || other.dict() != nullptr)
    return {c.self.sequence() == other.sequence() && c.self.dict() == other.dict()};
  return {equal(c.self, other, c.budget)};
}

Value is_iterable(const Call& c) {
  if (const Sequence* sequence = c.self.sequence()) return {sequence->kind != Sequence::Kind::kCycler};
  return {c.self.is<Undefined>() || c.self.text() || c.self.dict() || c.self.pointer<Loop>()};
}

Value is_sequence(const Call& c) {
  if (const Sequence* sequence = c.self.sequence()) return {sequence->has_index()};
  return {c.self.is<Undefined>() || c.self.text() || c.self.dict()};
}

Value is_callable(const Call& c) {
  return {c.self.is<Undefined>() || c.self.pointer<const Callable>() || c.self.pointer<Loop>()};
}

constexpr auto kTests = std::to_array<Builtin>({
    {"defined", "", [](const Call& c) { return Value{!c.self.is<Undefined>()}; }},
    {"undefined", "", [](const Call& c) { return Value{c.self.is<Undefined>()}; }},
    {"none", "", [](const Call& c) { return Value{c.self.is<None>()}; }},
    {"boolean", "", [](const Call& c) { return Value{c.self.is<bool>()}; }},
    {"true", "", [](const Call& c) { return Value{c.self.is<bool>() && c.self.truth()}; }},
    {"false", "", [](const Call& c) { return Value{c.self.is<bool>() && !c.self.truth()}; }},
    {"integer", "", [](const Call& c) { return Value{c.self.is<int64_t>()}; }},
    {"float", "", [](const Call& c) { return Value{c.self.is<double>()}; }},
    {"number", "", [](const Call& c) { return Value{c.self.is_number()}; }},
    {"string", "", [](const Call& c) { return Value{c.self.text() != nullptr}; }},
    {"mapping", "", [](const Call& c) { return Value{c.self.dict() != nullptr}; }},
    {"iterable", "", is_iterable},
    {"sequence", "", is_sequence},
    {"callable", "", is_callable},
    {"escaped", "", [](const Call& c) { return Value{c.self.text() && c.self.text()->is_markup}; }},
    {"lower", "",
     [](const Call& c) { return call_method(to_str(c.self, c.budget), "islower", {}, c.budget); }},
    {"upper", "",
     [](const Call& c) { return call_method(to_str(c.self, c.budget), "isupper", {}, c.budget); }},
    {"odd", "", [](const Call& c) { return leaves_remainder(c, {2}, 1); }},
    {"even", "", [](const Call& c) { return leaves_remainder(c, {2}, 0); }},
    {"divisibleby", "num", [](const Call& c) { return leaves_remainder(c, c[0], 0); }},
    {"filter", "", [](const Call& c) { return Value{c.self.text() && find_filter(c.self.text()->bytes)}; }},
    {"test", "", [](const Call& c) { return Value{c.self.text() && find_test(c.self.text()->bytes)}; }},
    {"sameas", "other", is_same},
    {"in", "seq", compares<Operator::kIn>},
    {"==", "other", compares<Operator::kEqual>},
    {"eq", "other", compares<Operator::kEqual>},
    {"equalto", "other", compares<Operator::kEqual>},
    {"!=", "other", compares<Operator::kNotEqual>},
    {"ne", "other", compares<Operator::kNotEqual>},
    {"<", "other", compares<Operator::kLess>},
    {"lt", "other", compares<Operator::kLess>},
    {"lessthan", "other", compares<Operator::kLess>},
    {"<=", "other", compares<Operator::kLessOrEqual>},
    {"le", "other", compares<Operator::kLessOrEqual>},
    {">", "other", compares<Operator::kGreater>},
    {"gt", "other", compares<Operator::kGreater>},
    {"greaterthan", "other", compares<Operator::kGreater>},
    {">=", "other", compares<Operator::kGreaterOrEqual>},
    {"ge", "other", compares<Operator::kGreaterOrEqual>},
});

Value range(const Call& c) {
  const bool has_start = c.find(1) != nullptr;
  const int64_t stop = c[has_start ? 1 : 0].as_integer();
  const int64_t step = c.integer(2, 1);
  if (step == 0) throw InputError("the step of a range is zero");
  Values items;
  for (int64_t i = has_start ? c[0].as_integer() : 0; step > 0 ? i < stop : i > stop;) {
    // Jinja's sandbox has the same limit.
    if (items.size() == 100'000) throw LimitError("a range has over 100,000 numbers, which is the limit");
    items.push_back({i});
    if (__builtin_add_overflow(i, step, &i)) break;
  }
  return make_sequence(std::move(items), c.budget, Sequence::Kind::kRange);
}

// A run's data must not change overnight, so it is always midnight on Friday, 26 July 2024. That is the date
// which Llama 3's templates write when they have no clock.
Value strftime_now(const Call& c) {
  const std::tm day = {.tm_mday = 26, .tm_mon = 6, .tm_year = 124, .tm_wday = 5, .tm_yday = 207};
  const std::string& pattern = c[0].as_text().bytes;
  TextBuilder out(c.budget);
  for (size_t at = 0; at < pattern.size(); ++at) {
    c.budget.spend_steps(1);
    if (pattern[at] != '%') {
      out.append({&pattern[at], 1});
      continue;
    }
    const size_t size = pattern[at + 1] == '-' ? 3 : 2;
    const std::string field = pattern.substr(at, size);
    at += size - 1;
    if (field.size() == size &&
        std::string_view("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%").find(field.back()) !=
            std::string_view::npos) {
      std::array<char, 64> written{};
      out.append({written.data(), std::strftime(written.data(), written.size(), field.c_str(), &day)});
    } else if (field == "%f") {
      out.append("000000");
    } else if (field != "%z" && field != "%Z") {  // Python's time has no zone, so these give nothing.
      unsupported("an unknown field in strftime_now");
    }
  }
  return make_text(out.take());
}

Value raise_exception(const Call& c) {
  throw InputError("it raises \"" + to_str(c[0], c.budget).text()->bytes.substr(0, 1000) + '"');
}

constexpr Builtin kJoin = {"joiner", "", [](const Call& c) {
                             const Sequence& state = *c.self.sequence();
                             return state.items[std::exchange(state.position, 1)];
                           }};

Value joiner(const Call& c) {
  Values texts = {make_text("", c.budget), c.find(0) ? c[0] : make_text(", ", c.budget)};
  return make_method(kJoin, make_sequence(std::move(texts), c.budget, Sequence::Kind::kCycler));
}

Value cycler(const Call& c) {
  if (c.arguments.positional.empty()) throw InputError("cycler has no items");
  return make_sequence(c.arguments.positional, c.budget, Sequence::Kind::kCycler);
}

// `namespace` has no function, since the evaluator makes and owns namespaces.
constexpr auto kGlobals = std::to_array<Builtin>({
    {"range", "start stop step", range},
    {"dict", "*", [](const Call& c) { return make_dict(entries_from(c.arguments, c.budget), c.budget); }},
    {"namespace", "*", nullptr},
    {"joiner", "sep", joiner},
    {"cycler", "*", cycler},
    {"raise_exception", "message", raise_exception},
    {"strftime_now", "format", strftime_now},
});

template <bool HasKeys, bool HasValues>
Value view(const Call& c) {
  Values items;
  for (const auto& [key, value] : c.self.dict()->entries) {
    if (HasKeys && HasValues) {
      items.push_back(make_sequence({key, value}, c.budget, Sequence::Kind::kTuple));
    } else {
      items.push_back(HasKeys ? key : value);
    }
  }
  return make_sequence(std::move(items), c.budget, Sequence::Kind::kView);
}

Value get(const Call& c) {
  check_hashable(c[0], c.budget);
  if (const Value* found = c.self.dict()->find(c[0], c.budget)) return *found;
  return c.find(1) ? c[1] : Value{None{}};
}

Value count_items(const Call& c) {
  return {std::ranges::count_if(c.self.sequence()->items,
                                [&](const Value& item) { return equal(item, c[0], c.budget); })};
}

Value find_item(const Call& c) {
  const Values& items = c.self.sequence()->items;
  const auto found =
      std::ranges::find_if(items, [&](const Value& item) { return equal(item, c[0], c.budget); });
  if (found == items.end()) throw InputError("index finds no such item");
  return {found - items.begin()};
}

Value cycle(const Call& c) {
  const Values& choices = c.arguments.positional;
  if (choices.empty()) throw InputError("loop.cycle has no items");
  return choices[c.self.pointer<Loop>()->index % choices.size()];
}

Value changed(const Call& c) {
  const Value seen = to_str(make_sequence(c.arguments.positional, c.budget), c.budget);
  return {std::exchange(c.self.pointer<Loop>()->last_seen, seen.text()->bytes) != seen.text()->bytes};
}

Value advance(const Call& c) {
  const Sequence& state = *c.self.sequence();
  return state.items[std::exchange(state.position, (state.position + 1) % state.items.size())];
}

Value reset(const Call& c) {
  c.self.sequence()->position = 0;
  return {None{}};
}

Value copy(const Call& c) { return c.self; }

constexpr auto kDictMethods = std::to_array<Builtin>({
    {"get", "key default", get},
    {"items", "", view<true, true>},
    {"keys", "", view<true, false>},
    {"values", "", view<false, true>},
    {"copy", "", copy},
});
constexpr auto kListMethods = std::to_array<Builtin>(
    {{"count", "value", count_items}, {"index", "value", find_item}, {"copy", "", copy}});
constexpr auto kLoopMethods = std::to_array<Builtin>({{"cycle", "*", cycle}, {"changed", "*", changed}});
constexpr auto kCyclerMethods = std::to_array<Builtin>({{"next", "", advance}, {"reset", "", reset}});

}  // namespace

const Value* Arguments::find(std::string_view name) const {
  for (const auto& [own, value] : named) {
    if (own == name) return &value;
  }
  return nullptr;
}

const Value* Call::find(size_t index) const {
  if (index < arguments.positional.size()) return &arguments.positional[index];
  return arguments.named.empty() ? nullptr : arguments.find(parameter_name(builtin.parameters, index));
}

const Value* Call::given(size_t index) const {
  const Value* value = find(index);
  return value == nullptr || value->is<None>() ? nullptr : value;
}

const Value& Call::operator[](size_t index) const {
  if (const Value* value = find(index)) return *value;
  throw InputError(std::string(builtin.name) + " has too few arguments");
}

bool Call::flag(size_t index, bool fallback) const { return find(index) ? find(index)->truth() : fallback; }

int64_t Call::integer(size_t index, int64_t fallback) const {
  return find(index) ? find(index)->as_integer() : fallback;
}

Value Builtin::operator()(const Value& self, const Arguments& arguments, Budget& budget) const {
  budget.spend_steps(2 + arguments.positional.size() + arguments.named.size());
  if (!parameters.ends_with('*')) {
    const size_t taken = arguments.positional.size();
    if (taken > 0 && parameter_name(parameters, taken - 1).empty())
      throw InputError(std::string(name) + " has too many arguments");
    for (const auto& argument : arguments.named) {
      for (size_t i = taken; parameter_name(parameters, i) != argument.first; ++i) {
        if (parameter_name(parameters, i).empty())
          throw InputError(std::string(name) + " cannot take the argument " + argument.first);
      }
    }
  }
  return run({*this, self, arguments, budget});
}

const Builtin* find_builtin(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_test(std::string_view name) { return find_builtin(kTests, name); }
const Builtin* find_global(std::string_view name) { return find_builtin(kGlobals, name); }

const Builtin* find_method(const Value& self, std::string_view name) {
  if (self.dict() != nullptr) return find_builtin(kDictMethods, name);
  if (self.text() != nullptr) return find_string_method(name);
  if (self.pointer<Loop>() != nullptr) return find_builtin(kLoopMethods, name);
  const Sequence* sequence = self.sequence();
  if (sequence == nullptr) return nullptr;
  if (sequence->kind == Sequence::Kind::kCycler) return find_builtin(kCyclerMethods, name);
  return sequence->has_index() ? find_builtin(kListMethods, name) : nullptr;
}

Value call_method(const Value& self, std::string_view name, Values arguments, Budget& budget) {
  return (*find_method(self, name))(self, {std::move(arguments)}, budget);
}

Entries entries_from(const Arguments& arguments, Budget& budget) {
  if (arguments.positional.size() > 1) throw InputError("a dict is made from at most one value");
  Entries entries;
  for (const Value& first : arguments.positional) {
    if (first.is<Undefined>()) first.refuse("made a dict");
    for (const Value& pair :
         items_of(first.dict() ? call_method(first, "items", {}, budget) : first, budget)) {
      const Values both = items_of(pair, budget);
      if (both.size() != 2) throw InputError("a dict is made from pairs");
      set_entry(entries, both[0], both[1], budget);
    }
  }
  for (const auto& [name, value] : arguments.named)
    set_entry(entries, make_text(name, budget), value, budget);
  return entries;
}

}  // namespace trainer::jinja
