import test from 'ava'
import { testSeeds } from './simulation/test-seeds.js'

// The slow tests continue from here.
testSeeds(test, 1, 30)
