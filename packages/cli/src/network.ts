/** Prevents a client command from using a node of a different network than the configured one. */
import { existsSync } from 'node:fs'
import { ChainmeshError, parseHex, printable, toHex } from '@chainmesh/core'

export interface NetworkOptions {
  network?: string | undefined
  genesis?: string | undefined
}

export interface ExpectedNetwork {
  /** The genesis hash, in hex. */
  hash: string
  /** The option or file that specifies the network. */
  source: string
}

/** Reads the network from the options, or else from `defaultGenesisFile` if that exists. */
export async function findExpectedNetwork(
  { network, genesis }: NetworkOptions,
  defaultGenesisFile?: string
): Promise<ExpectedNetwork | undefined> {
  if (network !== undefined)
    return { hash: toHex(parseHex(network, 'the network hash', 32)), source: 'the option network' }
  const file = genesis ?? defaultGenesisFile
  if (file === undefined || (genesis === undefined && !existsSync(file))) return undefined
  const [{ readGenesis }, { genesisHash }] = await Promise.all([
    import('./genesis-file.js'),
    import('@chainmesh/ledger/genesis')
  ])
  return { hash: toHex(genesisHash(await readGenesis(file))), source: file }
}

export function requireNetwork(expectedNetwork: ExpectedNetwork | undefined, actualHash: string, rpcUrl: string): void {
  if (expectedNetwork === undefined || expectedNetwork.hash === actualHash) return
  const conflict = `the node at ${rpcUrl} is on the network ${printable(String(actualHash))}, and ${expectedNetwork.source} names ${expectedNetwork.hash}`
  throw new ChainmeshError('FOREIGN_NETWORK', `${conflict}: give another --rpc, or that node's network as --network`)
}
