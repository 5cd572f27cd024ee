/** Adapts `runBatch` to single items. Calls made in the same tick share one batch. */
export function batchCalls<Item, Result>(
  runBatch: (items: Item[]) => Promise<Result[]>
): (item: Item) => Promise<Result> {
  let pendingBatch: { items: Item[]; results: Promise<Result[]> } | undefined

  return item => {
    if (pendingBatch === undefined) {
      const items: Item[] = []
      const results = Promise.resolve().then(async () => {
        pendingBatch = undefined
        return runBatch(items)
      })
      pendingBatch = { items, results }
    }
    const index = pendingBatch.items.push(item) - 1
    return pendingBatch.results.then(results => results[index]!)
  }
}
