output: tokens
defaults:
  tokenizer: openai-community/gpt2
  append_eod: true
  id_column: id
  decontaminate: raw/questions.jsonl
sources:
  books: {input: sample.jsonl}
  code: {input: raw/code.jsonl, where: "licence in ['mit', 'apache-2.0']"}
  web: {input: raw/web.jsonl, where: score >= 3, near_dedup: true, drop_ids: raw/take-downs.txt}
mixes:
  main: {weights: {web: 3, books: 2, code: 1}, train_tokens: 300}
  anneal: {weights: {books: 1, code: 1}, train_tokens: 100, after: [main]}
