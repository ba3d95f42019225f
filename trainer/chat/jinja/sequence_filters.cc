// The filters of lists, dicts and whatever else can be looped over.
#include <array>

#include "core/text.h"
#include "core/utf8.h"
#include "trainer/chat/jinja/operators.h"
#include "trainer/chat/jinja/printing.h"

namespace trainer::jinja {
namespace {

// Follows a path such as "function.name" or "calls.0" from `item`. A null `path` gives the item itself.
Value follow(Value item, const Value* path, Budget& budget, const Value* fallback = nullptr) {
  const auto step = [&](const Value& key) {
    item = get_item(item, key, budget);
    if (fallback != nullptr && item.is<Undefined>()) item = *fallback;
  };
  if (path == nullptr) return item;
  if (path->text() == nullptr) {
    step(*path);
    return item;
  }
  budget.spend_steps(path->text()->bytes.size());
  for (const std::string& field : split_fields(path->text()->bytes, '.')) {
    const std::optional<int64_t> index = parse_integer(field);
    step(index && *index >= 0 ? Value{*index} : make_text(field, budget));
  }
  return item;
}

Value fold_case(const Value& key, bool is_case_sensitive, Budget& budget) {
  if (is_case_sensitive || key.text() == nullptr) return key;
  return make_text(change_case(*key.text(), Case::kLower, budget));
}

// Returns pairs of a key and an item.
Entries keyed_items(const Call& c, const Value* path, bool is_case_sensitive,
                    const Value* fallback = nullptr) {
  Entries keyed;
  for (const Value& item : items_of(c.self, c.budget))
    keyed.emplace_back(fold_case(follow(item, path, c.budget, fallback), is_case_sensitive, c.budget), item);
  return keyed;
}

void sort_by_key(Entries& keyed, bool descends, Budget& budget) {
  std::ranges::stable_sort(keyed, [&](const auto& a, const auto& b) {
    return descends ? less(b.first, a.first, budget) : less(a.first, b.first, budget);
  });
}

Value sorted_items(Entries keyed, bool descends, Budget& budget) {
  sort_by_key(keyed, descends, budget);
  Values items;
  for (auto& entry : keyed) items.push_back(std::move(entry.second));
  return make_sequence(std::move(items), budget);
}

Value sort(const Call& c) {
  // Several attributes are separated by commas.
  Values paths;
  if (c.given(2)) paths = {c[2]};
  if (c.given(2) && c[2].text() != nullptr)
    paths = items_of(call_method(c[2], "split", {make_text(",", c.budget)}, c.budget), c.budget);
  Entries keyed;
  for (const Value& item : items_of(c.self, c.budget)) {
    Values key;
    for (const Value& path : paths)
      key.push_back(fold_case(follow(item, &path, c.budget), c.flag(1), c.budget));
    if (paths.empty()) key.push_back(fold_case(item, c.flag(1), c.budget));
    keyed.emplace_back(make_sequence(std::move(key), c.budget), item);
  }
  return sorted_items(std::move(keyed), c.flag(0), c.budget);
}

Values pairs_of(const Call& c) {
  if (c.self.dict() == nullptr) c.self.refuse("used as a dict");
  return items_of(call_method(c.self, "items", {}, c.budget), c.budget);
}

Value sort_dict(const Call& c) {
  const std::string by = c.find(1) ? c[1].as_text().bytes : "key";
  if (by != "key" && by != "value") throw InputError("dictsort sorts by key or by value");
  Entries keyed;
  for (const Value& pair : pairs_of(c))
    keyed.emplace_back(fold_case(pair.sequence()->items[by == "key" ? 0 : 1], c.flag(0), c.budget), pair);
  return sorted_items(std::move(keyed), c.flag(2), c.budget);
}

Value pairs(const Call& c) {
  return make_sequence(c.self.is<Undefined>() ? Values{} : pairs_of(c), c.budget, Sequence::Kind::kGenerator);
}

Value group(const Call& c) {
  Entries keyed = keyed_items(c, &c[0], c.flag(2), c.given(1));
  sort_by_key(keyed, false, c.budget);
  Values groups;
  for (size_t i = 0; i < keyed.size();) {
    const auto& [key, first] = keyed[i];
    Values members;
    do {
      members.push_back(keyed[i++].second);
    } while (i < keyed.size() && equal(keyed[i].first, key, c.budget));
    groups.push_back(make_sequence(
        {follow(first, &c[0], c.budget, c.given(1)), make_sequence(std::move(members), c.budget)}, c.budget,
        Sequence::Kind::kGroup));
  }
  return make_sequence(std::move(groups), c.budget);
}

Value unique(const Call& c) {
  Entries seen;
  Values items;
  for (const auto& [key, item] : keyed_items(c, c.given(1), c.flag(0))) {
    set_entry(seen, key, {}, c.budget);
    if (seen.size() > items.size()) items.push_back(item);
  }
  return make_sequence(std::move(items), c.budget, Sequence::Kind::kGenerator);
}

template <bool Largest>
Value extreme(const Call& c) {
  const Entries keyed = keyed_items(c, c.given(1), c.flag(0));
  const auto found = std::ranges::min_element(keyed, [&](const auto& a, const auto& b) {
    return Largest ? less(b.first, a.first, c.budget) : less(a.first, b.first, c.budget);
  });
  return found == keyed.end() ? Value{} : found->second;
}

Value sum(const Call& c) {
  Value total = c.find(1) ? c[1] : Value{0};
  for (const auto& entry : keyed_items(c, c.given(0), true))
    total = apply(Operator::kAdd, total, entry.first, c.budget);
  return total;
}

Value join_items(const Call& c) {
  TextBuilder out(c.budget);
  const Values items = items_of(c.self, c.budget);
  for (const Value& item : items) {
    if (&item != items.data() && c.find(0)) write_str(c[0], out);
    write_str(follow(item, c.given(1), c.budget), out);
  }
  return make_text(out.take());
}

Value first(const Call& c) {
  if (const Sequence* sequence = c.self.sequence();
      sequence != nullptr && sequence->kind != Sequence::Kind::kCycler) {
    if (sequence->position == sequence->items.size()) return {};
    return sequence->items[sequence->kind == Sequence::Kind::kGenerator ? sequence->position++ : 0];
  }
  const Values items = items_of(c.self, c.budget);
  return items.empty() ? Value{} : items.front();
}

Value last(const Call& c) {
  const Sequence* sequence = c.self.sequence();
  if (length_of(c.self) == 0) return {};
  if (c.self.text() != nullptr) return get_item(c.self, {-1}, c.budget);
  return sequence != nullptr ? sequence->items.back() : items_of(c.self, c.budget).back();
}

Value reverse(const Call& c) {
  if (c.self.text() != nullptr) return get_slice(c.self, {None{}}, {None{}}, {-1}, c.budget);
  Values items = items_of(c.self, c.budget);
  std::ranges::reverse(items);
  const bool is_generator =
      c.self.sequence() != nullptr && c.self.sequence()->kind == Sequence::Kind::kGenerator;
  return make_sequence(std::move(items), c.budget,
                       is_generator ? Sequence::Kind::kList : Sequence::Kind::kGenerator);
}

Value batch(const Call& c) {
  const int64_t size = c[0].as_integer();
  if (size < 1) throw InputError("batch needs a size of at least 1");
  Values batches;
  Values next;
  const Values items = items_of(c.self, c.budget);
  for (size_t i = 0; i < items.size() || (!next.empty() && c.given(1)); ++i) {
    c.budget.spend_bytes(sizeof(Value));
    next.push_back(i < items.size() ? items[i] : c[1]);
    if (std::ssize(next) == size) batches.push_back(make_sequence(std::exchange(next, {}), c.budget));
  }
  if (!next.empty()) batches.push_back(make_sequence(std::move(next), c.budget));
  return make_sequence(std::move(batches), c.budget, Sequence::Kind::kGenerator);
}

Value slice(const Call& c) {
  const int64_t count = c[0].as_integer();
  if (count < 1) throw InputError("slice needs a count of at least 1");
  const Values items = items_of(c.self, c.budget);
  Values slices;
  auto start = items.begin();
  for (int64_t i = 0; i < count; ++i) {
    const bool is_longer = i < std::ssize(items) % count;
    const auto end = start + std::ssize(items) / count + (is_longer ? 1 : 0);
    Values own(start, end);
    if (!is_longer && c.given(1)) own.push_back(c[1]);
    slices.push_back(make_sequence(std::move(own), c.budget));
    start = end;
  }
  return make_sequence(std::move(slices), c.budget, Sequence::Kind::kGenerator);
}

// Applies the filter or the test that the argument at `index` names, with the arguments after that one.
Value apply_named(const Call& c, size_t index, bool is_test, const Value& item) {
  const std::string& name = c[index].as_text().bytes;
  const Builtin* builtin = is_test ? find_test(name) : find_filter(name);
  if (builtin == nullptr) unsupported((is_test ? "the test " : "the filter ") + excerpt(name));
  const Values& all = c.arguments.positional;
  // A string is a sequence of strings, so only this bounds how deep `map('map', 'map', ...)` can call itself.
  if (all.size() > 16) throw LimitError("a filter has over 16 arguments, which is the limit");
  c.budget.spend_steps(8);
  return (*builtin)(item, {{all.begin() + static_cast<ptrdiff_t>(index) + 1, all.end()}, c.arguments.named},
                    c.budget);
}

// Jinja's map and select take anything false, such as none, for an empty list.
Values items_if_any(const Call& c) { return c.self.truth() ? items_of(c.self, c.budget) : Values{}; }

Value map(const Call& c) {
  const Value* path = c.arguments.positional.empty() ? c.arguments.find("attribute") : nullptr;
  const Value* fallback = c.arguments.find("default");
  if (fallback != nullptr && fallback->is<None>()) fallback = nullptr;
  Values items = items_if_any(c);
  for (Value& item : items)
    item = path != nullptr ? follow(item, path, c.budget, fallback) : apply_named(c, 0, false, item);
  return make_sequence(std::move(items), c.budget, Sequence::Kind::kGenerator);
}

template <bool Keeps, bool ByAttribute>
Value select(const Call& c) {
  constexpr size_t kTest = ByAttribute ? 1 : 0;
  Values items = items_if_any(c);
  std::erase_if(items, [&](const Value& item) {
    const Value tested = follow(item, ByAttribute ? &c[0] : nullptr, c.budget);
    return (c.arguments.positional.size() > kTest ? apply_named(c, kTest, true, tested) : tested).truth() !=
           Keeps;
  });
  return make_sequence(std::move(items), c.budget, Sequence::Kind::kGenerator);
}

Value length(const Call& c) { return {length_of(c.self)}; }

constexpr auto kSequenceFilters = std::to_array<Builtin>({
    {"length", "", length},
    {"count", "", length},
    {"list", "", [](const Call& c) { return make_sequence(items_of(c.self, c.budget), c.budget); }},
    {"items", "", pairs},
    {"first", "", first},
    {"last", "", last},
    {"reverse", "", reverse},
    {"join", "d attribute", join_items},
    {"sort", "reverse case_sensitive attribute", sort},
    {"dictsort", "case_sensitive by reverse", sort_dict},
    {"groupby", "attribute default case_sensitive", group},
    {"unique", "case_sensitive attribute", unique},
    {"min", "case_sensitive attribute", extreme<false>},
    {"max", "case_sensitive attribute", extreme<true>},
    {"sum", "attribute start", sum},
    {"batch", "linecount fill_with", batch},
    {"slice", "slices fill_with", slice},
    {"map", "*", map},
    {"select", "*", select<true, false>},
    {"reject", "*", select<false, false>},
    {"selectattr", "*", select<true, true>},
    {"rejectattr", "*", select<false, true>},
});

}  // namespace

const Builtin* find_sequence_filter(std::string_view name) { return find_builtin(kSequenceFilters, name); }

}  // namespace trainer::jinja
