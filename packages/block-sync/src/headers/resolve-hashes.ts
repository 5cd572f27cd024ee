import { equalBytes } from '@chainmesh/core'
import { areLinked } from './header-client.js'
import type { ResolveRequest } from '../schedule/actions.js'
import type { HeaderClient } from './header-client.js'

/**
 * Returns the hashes at `heights`, from headers that link to the commitment `end`. Returns `undefined` if the peer's
 * best branch does not contain it.
 */
export async function resolveHashes(
  client: HeaderClient,
  { heights, end }: ResolveRequest
): Promise<Uint8Array[] | undefined> {
  const hashes: Uint8Array[] = []
  let lastHash: Uint8Array | undefined
  for (let from = heights[0]!; from <= end.height;) {
    const { links } = await client.requestHeaders(from, end.height - from + 1)
    if (links.length === 0 || !areLinked(lastHash ?? links[0]!.parent, links)) return undefined
    while ((heights[hashes.length] ?? Infinity) < from + links.length)
      hashes.push(Uint8Array.from(links[heights[hashes.length]! - from]!.hash))
    lastHash = links.at(-1)!.hash
    from += links.length
  }
  return equalBytes(lastHash!, end.hash) ? hashes : undefined
}
