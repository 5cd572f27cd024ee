/** Runs the VM on the store's state, which holds the trie's nodes and the contracts' code under their hashes. */
import { createBlockHeaderFromRLP } from '@ethereumjs/block'
import { MerklePatriciaTrie } from '@ethereumjs/mpt'
import { Caches, MerkleStateManager } from '@ethereumjs/statemanager'
import { createAccount, createAccountFromRLP, KECCAK256_RLP, ValueEncoding } from '@ethereumjs/util'
import { createVM } from '@ethereumjs/vm'
import { equalBytes } from 'chainmesh'
import type { BlockHeader } from '@ethereumjs/block'
import type { Common } from '@ethereumjs/common'
import type { Account, DB } from '@ethereumjs/util'
import type { VM } from '@ethereumjs/vm'
import type { StateReader, StateWriter } from 'chainmesh'

/** The state key of the head's header, which names the state root. */
export const HEAD_KEY: Uint8Array = Buffer.from('head')

export interface VmContext {
  state: StateWriter
  /** For the BLOCKHASH opcode. */
  hashAt: (height: number) => Uint8Array | undefined
}

export const decodeHeader = (header: Uint8Array, common: Common): BlockHeader =>
  createBlockHeaderFromRLP(header, { common, setHardfork: true })

export const readHead = (state: StateReader, common: Common): BlockHeader => decodeHeader(state.get(HEAD_KEY)!, common)

export async function readAccount(state: StateReader, common: Common, address: Uint8Array): Promise<Account> {
  const { stateRoot } = readHead(state, common)
  const encoding = await openTrie(common, stateRoot, async access => access(state)).get(address)
  return encoding === null ? createAccount({}) : createAccountFromRLP(encoding)
}

/** A VM at one state root. Each `run` continues from the root at which the previous one ended. */
export class StoreVm {
  readonly #vm: Promise<VM>
  #context!: VmContext
  #failure!: PromiseWithResolvers<never>

  constructor(baseCommon: Common, root: Uint8Array) {
    const common = baseCommon.copy()
    const trie = openTrie(common, root, async access => this.#accessStore(({ state }) => access(state)))
    const blockchain = {
      getBlock: async (height: number) => {
        const hash = await this.#accessStore(({ hashAt }) => new Uint8Array(hashAt(height)!))
        return { hash: () => hash }
      },
      putBlock: async () => {},
      shallowCopy: () => blockchain
    }
    const stateManager = new MerkleStateManager({ common, trie, caches: new Caches() })
    this.#vm = createVM({ common, stateManager, blockchain, setHardfork: true })
  }

  /**
   * A storage failure rejects at once and suspends the VM permanently, so that `task` cannot catch it and report a valid
   * block as invalid.
   */
  async run<Result>(context: VmContext, task: (vm: VM) => Promise<Result>): Promise<Result> {
    this.#context = context
    this.#failure = Promise.withResolvers()
    return Promise.race([this.#failure.promise, this.#vm.then(task)])
  }

  async #accessStore<Result>(access: (context: VmContext) => Result): Promise<Result> {
    try {
      return access(this.#context)
    } catch (error) {
      this.#failure.reject(error)
      return new Promise(() => {})
    }
  }
}

type StateAccess = <Result>(access: (state: StateReader & Partial<StateWriter>) => Result) => Promise<Result>

function readNode(state: StateReader, key: Uint8Array): Uint8Array | undefined {
  const value = state.get(key)
  if (value !== undefined) return new Uint8Array(value)
  if (equalBytes(key, KECCAK256_RLP)) return undefined
  // The trie would treat a missing node as an empty account.
  throw new Error(`the state has no trie node or code with the key ${key.toHex()}`)
}

function openTrie(common: Common, root: Uint8Array, accessState: StateAccess): MerklePatriciaTrie {
  const db: DB<string, Uint8Array> = {
    get: async key => accessState(state => readNode(state, Uint8Array.fromHex(key))),
    put: async (key, value) => accessState(state => state.put!(Uint8Array.fromHex(key), value)),
    // Nodes are shared between tries, so only the store's undo of a block removes any.
    del: async () => {},
    async batch(operations) {
      for (const operation of operations) if (operation.type === 'put') await db.put(operation.key, operation.value)
    },
    shallowCopy: () => db,
    open: async () => {}
  }
  return new MerklePatriciaTrie({ common, db, root, useKeyHashing: true, valueEncoding: ValueEncoding.Bytes })
}
