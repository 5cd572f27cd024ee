/** The leading items that fit in `maxBytes`, but at least the first. */
export function takeWithinBytes(items: Iterable<Uint8Array>, maxBytes: number): Uint8Array[] {
  const takenItems: Uint8Array[] = []
  let totalBytes = 0
  for (const item of items) {
    totalBytes += item.byteLength
    if (totalBytes > maxBytes && takenItems.length > 0) break
    takenItems.push(item)
    if (totalBytes > maxBytes) break
  }
  return takenItems
}
