/** Fuzz targets for the pool, the chain and the RPC server of a real ledger node. */
import assert from 'node:assert/strict'
import { mkdtempDisposable } from 'node:fs/promises'
import { connect } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { packItems, toHex, unpackItems } from '@chainmesh/core'
import {
  createGenesis,
  decodeGenesis,
  encodeGenesis,
  KeyPair,
  openLedger,
  parseGenesis,
  signBlock,
  signTransfer,
  getTransferId
} from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { HEADER_BYTES } from '../../dist/block.js'
import { EquivocationDetector } from '../../dist/equivocation/detector.js'
import { mutateBytes, mutateJson, mutatePackedItems } from '../../../../test/fuzz/mutators.js'
import { createBytes } from '../../../../test/fuzz/fixtures.js'

const [authority, alice, bob] = [1, 2, 3].map(byte => new KeyPair(createBytes(32, byte)))
const genesis = createGenesis({
  authorities: [authority.address],
  accounts: [alice, bob].map(({ address }) => ({ address, balance: 10n ** 15n }))
})

export async function createTargets(t) {
  const { path, remove } = await mkdtempDisposable(join(tmpdir(), 'chainmesh-fuzz-'))
  t.teardown(remove)
  const ledger = await openLedger({ path, genesis, workers: 1, onEquivocation: () => {} })
  t.teardown(ledger.close)
  const node = await createNode({
    ...ledger,
    rpc: {},
    onError: error => {
      process.nextTick(() => {
        throw error
      })
    }
  })
  t.teardown(node.stop)
  const { chain, mempool } = ledger
  const { network } = chain

  /** A mutation cannot forge a signature, so this signs the `amount`, `fee` and `nonce` in `input`. */
  const buildTransfer = input => {
    const fieldBytes = Buffer.concat([input], 24)
    const [amount, fee, nonce] = [0, 8, 16].map(offset => fieldBytes.readBigUInt64BE(offset))
    return signTransfer(alice, { network, to: bob.publicKey, amount, fee, nonce })
  }
  const buildBlock = input => {
    const [slot = createBytes(0), ...transferInputs] = unpackItems(input, 64)
    return signBlock(authority, {
      network,
      parent: chain.genesis,
      slot: Buffer.concat([slot], 6).readUIntBE(0, 6),
      txs: transferInputs.map(buildTransfer)
    })
  }
  const transferInputs = [0, 1].map(nonce => createBytes(24, 0).fill(5, 7, 8).fill(1, 15, 16).fill(nonce, 23))
  const blockInput = packItems([Uint8Array.of(0, 0, 0, 0, 0, 1), ...transferInputs])
  const addToPool = async tx => (await mempool.add([tx]))[0].outcome !== 'invalid'
  const importBlock = async block => (await chain.import([block]))[0].outcome !== 'invalid'
  const proof = Buffer.concat(
    [[], [buildTransfer(transferInputs[0])]].map(txs =>
      signBlock(authority, { network, parent: chain.genesis, slot: 1, txs }).subarray(0, HEADER_BYTES)
    )
  )
  // Each input gets a new detector: one that has a proof for a slot does not verify further proofs for that slot.
  const addProof = input =>
    new EquivocationDetector({ network, schedule: ledger.schedule, readWallTime: Date.now }).addProof(input) ===
    undefined

  const calls = [
    ['node_status'],
    ['node_peers', []],
    ['tx_send', { tx: toHex(buildTransfer(transferInputs[0])) }],
    ['tx_status', { id: toHex(getTransferId(buildTransfer(transferInputs[0]))) }],
    ['block_get', { height: 0 }],
    ['block_get', { hash: toHex(network) }],
    ['account_get', { address: alice.address }]
  ].map(([method, params], id) => ({ jsonrpc: '2.0', id, method, params }))
  const body = JSON.stringify(calls[0])
  const requestHeaders =
    'POST / HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\nAuthorization: Bearer x\r\nContent-Type: application/json\r\n'
  const requests = [
    `${requestHeaders}Content-Length: ${body.length}\r\n\r\n${body}`,
    `${requestHeaders}Transfer-Encoding: chunked\r\n\r\n${body.length.toString(16)}\r\n${body}\r\n0\r\n\r\n`
  ]

  return {
    'ledger transfers': { samples: transferInputs.map(buildTransfer), mutateInput: mutateBytes, runInput: addToPool },
    'ledger signed transfers': {
      samples: transferInputs,
      mutateInput: mutateBytes,
      runInput: async input => addToPool(buildTransfer(input)),
      rejectionCodes: ['BAD_AMOUNT']
    },
    'ledger blocks': {
      samples: [buildBlock(blockInput), chain.genesis],
      mutateInput: mutateBytes,
      runInput: importBlock
    },
    'ledger signed blocks': {
      samples: [blockInput],
      mutateInput: mutatePackedItems,
      runInput: async input => importBlock(buildBlock(input)),
      rejectionCodes: ['BAD_AMOUNT', 'PROTOCOL_VIOLATION']
    },
    'ledger equivocation proofs': { samples: [proof], mutateInput: mutateBytes, runInput: addProof },
    'ledger genesis': {
      samples: [encodeGenesis(genesis)],
      mutateInput: mutateJson,
      runInput: input => decodeGenesis(encodeGenesis(parseGenesis(input))),
      rejectionCodes: ['BAD_GENESIS']
    },
    'json-rpc': {
      samples: [...calls, calls].map(call => JSON.stringify(call)),
      mutateInput: mutateJson,
      runInput: async input => postRpcBody(node.rpcUrl, input)
    },
    http: { samples: requests, mutateInput: mutateBytes, runInput: async input => sendRawRequest(node.rpcUrl, input) }
  }
}

/** Returns false if `body` contains no well-formed call of a known method. */
async function postRpcBody(url, body) {
  const response = await fetch(url, { method: 'POST', body })
  if (response.status === 204) return true
  assert.equal(response.status, 200)
  const rpcResponses = [await response.json()].flat()
  for (const { jsonrpc, result, error } of rpcResponses) {
    assert.equal(jsonrpc, '2.0')
    assert.ok(result !== undefined || error.data.code !== 'INTERNAL_ERROR')
  }
  return rpcResponses.some(({ error }) => !['BAD_JSON', 'BAD_REQUEST', 'UNKNOWN_METHOD'].includes(error?.data.code))
}

async function sendRawRequest(url, request) {
  const { hostname, port } = new URL(url)
  // The server resets the connection if it rejects a request while the client is still sending.
  const response = await text(connect(Number(port), hostname).end(request)).catch(() => '')
  assert.doesNotMatch(response, /^HTTP\/1.1 500/)
  return !response.startsWith('HTTP/1.1 4')
}
