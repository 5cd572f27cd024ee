/**
 * A chain's own messages. Four validators vote for a block over `relay`, and a node that joins later requests the votes
 * with `requestResponse`. Both get the built-in protocols' framing, rate limits and scoring.
 */
import { generateKeyPairSync, sign, verify } from 'node:crypto'
import {
  ACCEPTED,
  createNode,
  equalBytes,
  invalid,
  obsolete,
  packItems,
  relay,
  requestResponse,
  unpackItems
} from 'chainmesh'
import { MemoryChain, MemoryPool, until } from 'chainmesh/testkit'
import type { ChainmeshNode, MessageRelay, RequestResponse, Verdict } from 'chainmesh'

const validators = Array.from({ length: 4 }, () => generateKeyPairSync('ed25519'))
const candidate = new MemoryChain().status().hash

/** A vote is the validator's number, the block's hash, and a signature over both. */
function makeVote(validator: number, key = validators[validator]!.privateKey): Uint8Array {
  const signedBytes = Buffer.concat([Uint8Array.of(validator), candidate])
  return Buffer.concat([signedBytes, sign(null, signedBytes, key)])
}

function validateVote(vote: Uint8Array): Verdict {
  const publicKey = validators[vote[0] ?? -1]?.publicKey
  if (publicKey === undefined || !verify(null, vote.subarray(0, 33), publicKey, vote.subarray(33))) {
    // A peer that sends this is banned.
    return invalid('BAD_VOTE', 'the vote has no valid validator signature')
  }
  // An honest peer may be a round behind, so this verdict has no penalty.
  return equalBytes(vote.subarray(1, 33), candidate)
    ? ACCEPTED
    : obsolete('OTHER_BLOCK', 'the vote is not for the candidate block')
}

interface Voter {
  node: ChainmeshNode<{ votes: MessageRelay; tally: RequestResponse }>
  receivedVotes: Map<number, Uint8Array>
}

async function startVoter(bootstrap: string[]): Promise<Voter> {
  const receivedVotes = new Map<number, Uint8Array>()
  const node = await createNode({
    chain: new MemoryChain(),
    mempool: new MemoryPool(),
    bootstrap,
    services: {
      votes: relay({ name: 'votes', maxItemBytes: 97, validate: votes => votes.map(validateVote) }),
      tally: requestResponse({
        name: 'tally',
        handler: hash => packItems(equalBytes(hash, candidate) ? [...receivedVotes.values()] : [])
      })
    }
  })
  node.services.votes.on('accepted', arrivals => {
    for (const { item } of arrivals) receivedVotes.set(item[0]!, Uint8Array.from(item))
  })
  const { nodeManager } = node.services
  await until(nodeManager, 'join', () => nodeManager.list().length >= bootstrap.length)
  return { node, receivedVotes }
}

const voters: Voter[] = []
while (voters.length < validators.length) voters.push(await startVoter(voters.flatMap(({ node }) => node.addresses)))
await Promise.all(
  voters.map(
    async ({
      node: {
        services: { nodeManager }
      }
    }) => {
      await until(nodeManager, 'join', () => nodeManager.list().length === voters.length - 1)
    }
  )
)

const firstNode = voters[0]!.node
const [forgedVerdict] = await firstNode.services.votes.publish([makeVote(1, validators[0]!.privateKey)])
console.log(`a forged vote is ${forgedVerdict!.outcome}, and goes no further`)

await Promise.all(
  voters.map(async ({ node, receivedVotes }, validator) => {
    await node.services.votes.publish([makeVote(validator)])
    await until(node.services.votes, 'accepted', () => receivedVotes.size === validators.length)
  })
)
console.log(`the validators received ${voters.map(({ receivedVotes }) => receivedVotes.size).join(', ')} votes`)

const lateNode = await startVoter(firstNode.addresses)
const { nodeManager, tally } = lateNode.node.services
const response = await tally.request(nodeManager.pick()!.id, candidate)
const validVotes = unpackItems(response, validators.length).filter(vote => validateVote(vote).outcome === 'accepted')
console.log(`a late node queried a peer, and got ${validVotes.length} valid votes`)

await Promise.all([...voters, lateNode].map(async ({ node }) => node.stop()))
