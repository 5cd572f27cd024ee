/** A chain whose state is shaped as the ledger's. Each block creates accounts, with no signature to verify. */
import { sha256 } from '@chainmesh/core'
import { openChain } from '@chainmesh/store'
import type { StoreChain } from '@chainmesh/store'

const HASH_BYTES = 32
const ACCOUNT_BYTES = 16
const ACCOUNTS_PER_BLOCK = 1000
const BLOCKS_PER_IMPORT = 50

export async function openAccountChain(directory: string): Promise<StoreChain> {
  return openChain({
    directory,
    genesis: Buffer.alloc(HASH_BYTES),
    rules: {
      link: block => ({ hash: sha256(block), parent: block.subarray(0, HASH_BYTES) }),
      txs: () => [],
      apply({ height }, state) {
        for (let index = 0; height > 0 && index < ACCOUNTS_PER_BLOCK; index++) {
          const key = sha256(Buffer.from(`${height} ${index}`))
          state.put(key, key.subarray(0, ACCOUNT_BYTES))
        }
        return undefined
      }
    }
  })
}

export async function createAccounts(directory: string, accountCount: number): Promise<void> {
  const chain = await openAccountChain(directory)
  let parent = chain.genesis
  const blocks = Array.from({ length: Math.ceil(accountCount / ACCOUNTS_PER_BLOCK) }, () => (parent = sha256(parent)))
  while (blocks.length > 0) await chain.import(blocks.splice(0, BLOCKS_PER_IMPORT))
  await chain.close()
}
